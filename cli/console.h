#pragma once

#include <chrono>
#include <mutex>
#include <string>

#include "cluster/reporter.h"

namespace tally {

// Prints to standard output: on a terminal, lines above a live progress bar; in a log, plain lines.
class Console final : public Reporter {
 public:
  // A bar would be in the way of an attached program's own output.
  explicit Console(bool with_bar = true);
  // Takes the bar away.
  ~Console() override;

  // Nothing happens if `path` is empty. See Trace::Open.
  absl::Status TraceTo(const Path& path, std::string_view process, bool fresh);

  Trace* trace() override { return trace_.get(); }
  void Log(const std::string& line) override;
  void Progress(const proto::JobStatus& status) override;

 private:
  using Clock = std::chrono::steady_clock;

  void Print(const std::string& lines) const;

  const bool is_terminal_;
  std::unique_ptr<Trace> trace_;
  std::mutex mutex_;
  std::string bar_;
  Clock::time_point next_line_at_;
};

}  // namespace tally
