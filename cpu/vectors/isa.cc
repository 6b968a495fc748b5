#include "cpu/vectors/isa.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "common/base/errors.h"
#include "hwy/targets.h"

namespace tally::cpu {
namespace {

constexpr std::array<std::string_view, 4> kNames = {HWY_ARCH_ARM ? "neon" : "plain", "avx2",
                                                    "avx512", "avx512_bf16"};

Isa WidestIsa() {
#if HWY_ARCH_X86
  const int64_t targets = hwy::SupportedTargets();
  if ((targets & HWY_AVX3) != 0)
    return __builtin_cpu_supports("avx512bf16") ? Isa::kAvx512Bf16 : Isa::kAvx512;
  if ((targets & HWY_AVX2) != 0) return Isa::kAvx2;
#endif
  return Isa::kPlain;
}

const Isa kWidest = WidestIsa();
std::atomic<Isa> current = kWidest;

// Highway gives better targets lower bits.
int64_t TargetsAbove(Isa isa) {
  if (isa == Isa::kPlain) return HWY_SSE2 - 1;
  return isa == Isa::kAvx2 ? HWY_AVX2 - 1 : 0;
}

}  // namespace

Isa CurrentIsa() { return current.load(std::memory_order_relaxed); }

std::string_view NameOf(Isa isa) { return kNames[static_cast<size_t>(isa)]; }

void SetIsaLimit(Isa limit) {
  current = std::min(limit, kWidest);
  hwy::DisableTargets(TargetsAbove(current));
}

void LimitIsa(Isa limit) {
  if (limit < CurrentIsa()) SetIsaLimit(limit);
}

absl::Status LimitIsaByEnvironment() {
  const char* name = std::getenv("TALLY_CPU_ISA");
  if (name == nullptr || *name == '\0') return absl::OkStatus();
  const auto* found = std::ranges::find(kNames, absl::AsciiStrToLower(name));
  if (found == kNames.end()) {
    return InputError("TALLY_CPU_ISA is '", name, "'; unset it, or give one of ",
                      absl::StrJoin(kNames, ", "));
  }
  LimitIsa(static_cast<Isa>(found - kNames.begin()));
  return absl::OkStatus();
}

}  // namespace tally::cpu
