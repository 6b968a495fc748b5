// The commands that ask a running job, or else its folder.

#include <iostream>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/remote_job.h"
#include "cli/terminal.h"
#include "cli/views/status_view.h"
#include "cluster/grpc/grpc_client.h"
#include "common/base/errors.h"
#include "common/base/json.h"
#include "nlohmann/json.hpp"
#include "server/store/run_folder.h"

namespace tally {
namespace {

constexpr absl::Duration kWatchEvery = absl::Seconds(1);
// Long enough for server 0 to be started again.
constexpr absl::Duration kWatchPatience = absl::Minutes(1);

// People get the curves. Scripts have metrics.jsonl.
absl::StatusOr<proto::JobStatus> StatusOf(const Flags& flags) {
  const auto ask = [&](const Remote& remote) { return remote.Status(/*with_curves=*/!flags.json); };
  ASSIGN_OR_RETURN(proto::JobStatus status,
                   AskOrRead(flags, ask, [&] { return RunFolder::ReadOutcome(flags.target); }));
  if (flags.json) status.clear_curves();
  return status;
}

Outcome Watch(const Flags& flags) {
  const bool redraws = IsTerminal() && !flags.json;
  if (redraws) std::cout << kBlankScreen;
  std::string report;
  for (absl::Time answered_at = absl::Now();; absl::SleepFor(kWatchEvery)) {
    const absl::StatusOr<proto::JobStatus> status = StatusOf(flags);
    if (!status.ok()) {
      if (!absl::IsUnavailable(status.status()) || absl::Now() > answered_at + kWatchPatience) {
        return status.status();
      }
      const std::string trouble = Printable(status.status().message()) + "\n";
      (redraws ? std::cout << OverScreen(trouble + report) : std::cerr << trouble) << std::flush;
      continue;
    }
    answered_at = absl::Now();
    report = flags.json ? JsonLine(ToJson(*status)) : StatusReport(*status) + "\n";
    if (IsOver(*status)) {
      std::cout << (redraws ? OverScreen("") : "") << report;
      return status->state() == proto::JobStatus::FAILED ? 1 : 0;
    }
    std::cout << (redraws ? OverScreen(report) : report);
    RETURN_IF_ERROR(FlushOutput());
  }
}

}  // namespace

Outcome ShowStatus(const Flags& flags) {
  if (!flags.json) PointToLastStage(flags.target);
  if (flags.watch) return Watch(flags);
  ASSIGN_OR_RETURN(const proto::JobStatus status, StatusOf(flags));
  std::cout << (flags.json ? JsonText(ToJson(status)) : StatusReport(status));
  return 0;
}

Outcome Stop(const Flags& flags) {
  const auto ask = [&](const Remote& remote) { return remote.Stop(flags.force); };
  ASSIGN_OR_RETURN(const proto::JobStatus status,
                   AskOrRead(flags, ask, [&] { return RunFolder::ReadOutcome(flags.target); }));
  if (status.state() == proto::JobStatus::FAILED) {
    return absl::AbortedError(absl::StrCat("the job has failed: ", status.error()));
  }
  const int64_t lost = status.step() - status.checkpoint();
  std::cout << (status.state() == proto::JobStatus::DONE
                    ? "the job is done"
                    : absl::StrCat(
                          "stopped",
                          lost > 0 ? " without a checkpoint, which loses " + Count(lost, "step")
                                   : "",
                          "; running the job again resumes it from step ", status.checkpoint()))
            << "\n";
  return 0;
}

}  // namespace tally
