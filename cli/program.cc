#include "cli/program.h"

#include <unistd.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cluster/launch/interrupts.h"
#include "common/base/errors.h"
#include "common/storage/location.h"

namespace tally {

absl::StatusOr<std::unique_ptr<attached::AttachedProgram>> StartProgram(const Flags& flags,
                                                                        Reporter& reporter) {
  using Shown = attached::AttachedProgram::Shown;
  // A worker that joins an address names a folder that is not there.
  const Path folder =
      flags.target.empty() || flags.is_launched ? OutFolder(flags) : Path(flags.target);
  attached::AttachedProgram::Options options{
      .command = flags.program,
      .out = Absolute(folder).string(),
      .capacity = {flags.device.Cores(), flags.device.lanes},
      .make_backend = [device = flags.device] { return BackendForProgram(device); },
      .shown = flags.show_output == "main"
                   ? Shown::kMain
                   : (flags.show_output == "all" ? Shown::kAll : Shown::kNone),
      .timeout = flags.lane_timeout,
      .log = [&reporter](const std::string& line) { reporter.Log(line); }};
  ASSIGN_OR_RETURN(options.gpus, GpusForProgram(flags.device));
  if (!flags.inherited.empty()) options.inherited = {flags.inherited[0], flags.inherited[1]};
  if (!flags.program_output.empty())
    options.output = {flags.program_output[0], flags.program_output[1]};
  return attached::AttachedProgram::Start(std::move(options));
}

absl::StatusOr<bool> FinishProgram(attached::AttachedProgram& program, const Flags& flags) {
  // The launcher tells every worker to end with the job, and kills those that it will not wait for.
  return program.Finish([&] { return flags.program_output.empty() && CaughtInterrupt(); });
}

void Attach(const Flags& flags, LocalCluster& cluster) {
  cluster.has_program = true;
  // The workers' own lines go to their logs, and their programs' come here.
  const std::string output = absl::StrCat(dup(STDOUT_FILENO), ",", dup(STDERR_FILENO));
  bool is_first = true;
  for (std::vector<std::string>& arguments : cluster.worker_arguments) {
    arguments.insert(arguments.end(), {"--program-output", output});
    if (!std::exchange(is_first, false) && flags.show_output == "main")
      arguments.emplace_back("--show-output=none");
  }
}

}  // namespace tally
