#include "cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <string_view>

#include "cli/status_view.h"
#include "common/errors.h"
#include "common/text.h"

namespace tally {
namespace {

constexpr std::chrono::seconds kFirstLine{3};
constexpr std::chrono::seconds kLineEvery{10};

bool IsTerminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDOUT_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

// One less than the terminal has, since some wrap on the last.
int Columns() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col - 1 : 79;
}

}  // namespace

Console::Console(bool with_bar)
    : is_terminal_(with_bar && IsTerminal()), next_line_at_(Clock::now() + kFirstLine) {}

Console::~Console() {
  bar_.clear();
  Print("");
}

absl::Status Console::TraceTo(const Path& path, std::string_view process, bool fresh) {
  if (path.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(trace_, Trace::Open(path, process, fresh));
  return absl::OkStatus();
}

void Console::Log(const std::string& line) {
  const std::scoped_lock lock(mutex_);
  Print(Printable(line) + "\n");
}

void Console::Progress(const proto::JobStatus& status) {
  const std::scoped_lock lock(mutex_);
  const bool is_over =
      status.state() != proto::JobStatus::WAITING && status.state() != proto::JobStatus::TRAINING;
  if (is_terminal_) {
    bar_ = is_over ? "" : ProgressBar(status, Columns());
    Print("");
  } else if (!is_over && Clock::now() >= next_line_at_) {
    next_line_at_ = Clock::now() + kLineEvery;
    Print(ProgressLine(status) + "\n");
  }
}

void Console::Print(const std::string& lines) const {
  std::cout << (is_terminal_ ? "\r\x1b[K" : "") + lines + bar_ << std::flush;
}

}  // namespace tally
