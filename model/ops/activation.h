#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tally {

struct Activation {
  enum class Kind : uint8_t { kRelu, kTanh, kSigmoid, kGelu, kGeluTanh, kSilu };
  static constexpr auto kNames =
      std::to_array<std::string_view>({"relu", "tanh", "sigmoid", "gelu", "gelu_tanh", "silu"});

  static std::optional<Activation> Named(std::string_view name, float slope = 0) {
    const auto* found = std::ranges::find(kNames, name);
    if (found == kNames.end()) return std::nullopt;
    return Activation{static_cast<Kind>(found - kNames.begin()), slope};
  }

  // Whether its derivative is worked out from its input. Those of the others follow from the
  // output.
  bool needs_input() const {
    return kind == Kind::kGelu || kind == Kind::kGeluTanh || kind == Kind::kSilu;
  }

  Kind kind;
  float slope = 0;  // Of a ReLU, below zero.
};

}  // namespace tally
