#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace tally {

// Shows on standard error how far some slow work has come: as a bar on a terminal, and otherwise as
// an occasional line. Work that is soon over shows nothing.
class Progress {
 public:
  Progress(std::string_view label, int64_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  // Takes the bar away.
  ~Progress();

  void Show(int64_t done);

 private:
  const std::string label_;
  const int64_t total_;
  const bool is_terminal_;
  absl::Time next_at_;
  bool has_bar_ = false;
};

}  // namespace tally
