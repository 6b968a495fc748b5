#include "data/files/progress.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/text.h"

namespace tally {
namespace {

constexpr std::string_view kClearLine = "\r\033[K";
constexpr size_t kBarWidth = 30;

}  // namespace

Progress::Progress(std::string_view label, int64_t total)
    : label_(Printable(label.substr(0, 40))),
      total_(std::max<int64_t>(total, 1)),
      is_terminal_(isatty(STDERR_FILENO) != 0),
      next_at_(absl::Now() + absl::Seconds(is_terminal_ ? 0.3 : 2)) {}

Progress::~Progress() {
  if (has_bar_) std::cerr << kClearLine;
}

void Progress::Show(int64_t done) {
  if (absl::Now() < next_at_) return;
  next_at_ = absl::Now() + absl::Seconds(is_terminal_ ? 0.1 : 10);
  const int64_t percent = 100 * std::min(done, total_) / total_;
  if (!is_terminal_) {
    std::cerr << absl::StrCat(label_, ": ", percent, "%\n");
    return;
  }
  std::string bar(percent * kBarWidth / 100, '#');
  bar.resize(kBarWidth, '-');
  std::cerr << absl::StrCat(kClearLine, label_, " [", bar, "] ", percent, "%");
  has_bar_ = true;
}

}  // namespace tally
