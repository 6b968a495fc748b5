#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/strings/cord.h"

namespace tally {

// In lower-case hexadecimal, as sha256sum prints it.
std::string Sha256(const absl::Cord& bytes);
std::string Sha256(std::string_view bytes);

// The same, for bytes that come in pieces.
class Sha256Stream {
 public:
  Sha256Stream();
  ~Sha256Stream();

  void Add(std::string_view bytes);
  void Add(const absl::Cord& bytes);
  // The last call.
  std::string Finish();

 private:
  struct Context;
  std::unique_ptr<Context> context_;
};

}  // namespace tally
