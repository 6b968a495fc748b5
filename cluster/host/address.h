#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tally {

// HOST:PORT, with an IPv6 host in brackets.
struct Address {
  std::string host;  // Without brackets.
  int port = 0;

  static absl::StatusOr<Address> Parse(std::string_view text);
  std::string text() const;

  // These go by the text alone. What a name resolves to differs from host to host.
  bool IsLoopback() const;
  bool IsNumeric() const;
};

std::string HostName();
// How other hosts most likely reach this one: at its IPv4 address if it has just one, and otherwise
// by its name.
std::string OwnHost();

// The error for a server that could not listen there, with the cause that the system gives.
absl::Status CannotListen(const Address& address);

}  // namespace tally
