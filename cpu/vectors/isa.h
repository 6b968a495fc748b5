// Which instructions the kernels use. That changes their speed, and never a result.

#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"

namespace tally::cpu {

// From the narrowest. kPlain is what every processor of its architecture has, which on Arm is NEON.
enum class Isa : uint8_t { kPlain, kAvx2, kAvx512, kAvx512Bf16 };

// The widest that this processor has, within the limit.
Isa CurrentIsa();
std::string_view NameOf(Isa isa);

// These hold for the whole process. SetIsaLimit may raise a limit too, while no kernel runs.
void SetIsaLimit(Isa limit);
void LimitIsa(Isa limit);
// To the one that TALLY_CPU_ISA names, if it is set.
absl::Status LimitIsaByEnvironment();

}  // namespace tally::cpu
