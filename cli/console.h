#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "cli/flags.h"
#include "cluster/host/reporter.h"
#include "cluster/page/live_page.h"

namespace tally {

// Prints to standard output: on a terminal, lines above a live progress bar; in a log, plain lines
// or JSON. It also feeds the trace and the page, if there are any.
class Console final : public Reporter {
 public:
  // A bar would be in the way of an attached program's own output.
  Console(const Flags& flags, std::string process, bool with_bar = true);
  // Takes the bar away.
  ~Console() override;

  // Nothing happens if `path` is empty. See Trace::Open.
  absl::Status TraceTo(const Path& path, bool fresh);
  // Serves the page of the job in `folder` at each address, and says where.
  absl::Status ServePage(absl::Span<const std::string> addresses, const Path& folder,
                         const Credentials& credentials);

  Trace* trace() override { return trace_.get(); }
  bool wants_curves() const override { return page_ != nullptr; }
  void Log(const std::string& line) override;
  void Progress(const proto::JobStatus& status) override;

 private:
  using Clock = std::chrono::steady_clock;

  void Print(const std::string& lines) const;

  const std::string process_;
  const bool is_json_;
  const bool is_terminal_;
  std::unique_ptr<Trace> trace_;
  std::unique_ptr<LivePage> page_;
  std::mutex mutex_;
  std::string bar_;
  Clock::time_point next_line_at_;
};

// A line of a JSON log. With a status, it also has the main figures.
std::string JsonLogLine(std::string_view level, std::string_view message,
                        const proto::JobStatus* status = nullptr);

}  // namespace tally
