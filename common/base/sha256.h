#pragma once

#include <string>
#include <string_view>

#include "absl/strings/cord.h"

namespace tally {

// In lower-case hexadecimal, as sha256sum prints it.
std::string Sha256(const absl::Cord& bytes);
std::string Sha256(std::string_view bytes);

}  // namespace tally
