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

// The error for a server that could not listen there, with the cause that the system gives.
absl::Status CannotListen(const Address& address);

}  // namespace tally
