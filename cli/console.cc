#include "cli/console.h"

#include <algorithm>
#include <iostream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "cli/terminal.h"
#include "cli/views/status_view.h"
#include "common/base/errors.h"
#include "common/base/json.h"
#include "nlohmann/json.hpp"

namespace tally {
namespace {

constexpr std::chrono::seconds kFirstLine{3};
constexpr std::chrono::seconds kLineEvery{10};

}  // namespace

Console::Console(const Flags& flags, std::string process, bool with_bar)
    : process_(std::move(process)),
      is_json_(flags.log_format == "json"),
      is_terminal_(with_bar && !is_json_ && IsTerminal()),
      next_line_at_(Clock::now() + kFirstLine) {}

Console::~Console() {
  bar_.clear();
  Print("");
}

absl::Status Console::TraceTo(const Path& path, bool fresh) {
  if (path.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(trace_, Trace::Open(path, process_, fresh));
  return absl::OkStatus();
}

absl::Status Console::ServePage(absl::Span<const std::string> addresses, const Path& folder,
                                const Credentials& credentials) {
  for (const std::string& text : addresses) {
    const bool is_port = std::ranges::all_of(text, absl::ascii_isdigit);
    ASSIGN_OR_RETURN(const Address address, Address::Parse(is_port ? "127.0.0.1:" + text : text));
    if (!page_) page_ = std::make_unique<LivePage>(folder, credentials);
    ASSIGN_OR_RETURN(const std::string url, page_->Listen(address));
    Log("live page: " + url);
  }
  return absl::OkStatus();
}

void Console::Log(const std::string& line) {
  const std::scoped_lock lock(mutex_);
  std::string_view message = line;
  if (!is_json_) {
    Print(Printable(line) + "\n");
  } else if (!line.empty()) {
    const bool is_warning = absl::ConsumePrefix(&message, "warning: ");
    Print(JsonLogLine(is_warning ? "warning" : "info", message));
  }
}

void Console::Progress(const proto::JobStatus& status) {
  if (page_) page_->Show(status);
  const std::scoped_lock lock(mutex_);
  if (is_terminal_) {
    bar_ = IsOver(status) ? "" : ProgressBar(status, TerminalColumns());
    Print("");
  } else if (!IsOver(status) && Clock::now() >= next_line_at_) {
    next_line_at_ = Clock::now() + kLineEvery;
    const std::string line = ProgressLine(status);
    Print(is_json_ ? JsonLogLine("info", line, &status) : line + "\n");
  }
}

void Console::Print(const std::string& lines) const {
  std::cout.clear();  // A disk that was full may have room again. See FlushOutput.
  std::cout << (is_terminal_ ? "\r\x1b[K" : "") + lines + bar_ << std::flush;
}

std::string JsonLogLine(std::string_view level, std::string_view message,
                        const proto::JobStatus* status) {
  Json line = {{"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone())},
               {"level", level},
               {"message", message}};
  if (status != nullptr) {
    const Json all = ToJson(*status);
    for (const char* key :
         {"state", "step", "steps", "epoch", "train_loss", "examples_per_second", "seconds_left"}) {
      line[key] = all[key];
    }
  }
  return JsonLine(line);
}

}  // namespace tally
