// The command line: its flags, its help, and the exit code.

#include <malloc.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <new>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/log/globals.h"
#include "absl/strings/numbers.h"
#include "cli/commands.h"
#include "common/errors.h"

namespace tally {
namespace {

constexpr int kRunFailed = 1;
constexpr int kWrongInput = 2;

void AddCount(CLI::App& command, const std::string& name, int& count, int least,
              const std::string& help) {
  command.add_option(name, count, help)->option_text("N")->check(CLI::Range(least, 4096));
}

void AddDuration(CLI::App& command, const std::string& name, absl::Duration& duration,
                 const std::string& help) {
  const auto parse = [&duration, name](const std::string& text) {
    double seconds = 0;
    const std::string with_unit =
        absl::SimpleAtod(text, &seconds) && text != "inf" ? text + "s" : text;
    if (!absl::ParseDuration(with_unit, &duration) || duration < absl::ZeroDuration()) {
      throw CLI::ValidationError(name,
                                 "expected a time such as 30s, 10m or 2h, not '" + text + "'");
    }
  };
  command
      .add_option_function<std::string>(name, parse,
                                        help + " (default " + absl::FormatDuration(duration) + ")")
      ->option_text("TIME");
}

void AddJobFlags(CLI::App& command, Flags& flags) {
  command
      .add_option("--out", flags.out,
                  "Folder for the model, the metrics and the result (default runs/JOB)")
      ->option_text("DIR");
  command
      .add_option("--set", flags.assignments,
                  "Change a field of the job, as in --set optimizer.lr=0.01; may be repeated")
      ->option_text("KEY=VALUE")
      ->allow_extra_args(false);
}

void AddLaneFlags(CLI::App& command, Flags& flags) {
  AddCount(command, "--lanes", flags.device.lanes, 1,
           "Slices that each worker computes at once (default: one for each usable core or GPU)");
  command
      .add_option("--device", flags.device.kind,
                  "What computes (default auto: GPUs if they can be used)")
      ->option_text("auto|cpu|cuda")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  command.add_option("--gpus", flags.device.gpus, "The GPUs to use, from 0 (default: all visible)")
      ->option_text("N,...")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(0, 4096));
}

void AddDaemonFlags(CLI::App& command, Flags& flags) {
  command.add_flag(
      "--insecure", flags.insecure,
      "Allow addresses other than loopback, unencrypted and open to anyone who can reach them");
  AddDuration(command, "--patience", flags.patience,
              "Exit with 1 after reaching nobody for this long");
}

void AddTarget(CLI::App& command, Flags& flags, const std::string& name) {
  command.add_option(name, flags.target, "HOST:PORT of server 0, or the job's --out folder")
      ->option_text(name.starts_with('-') ? "ADDRESS|DIR" : " ")
      ->required();
}

void DescribeTrain(CLI::App& command, Flags& flags) {
  command.description("Train a job on this host");
  command.add_option("JOB", flags.job, "A YAML file: model, data, optimizer, batch and seed")
      ->option_text(" ")
      ->required();
  AddJobFlags(command, flags);
  AddLaneFlags(command, flags);
  AddCount(command, "--servers", flags.servers, 1,
           "Run as daemons over gRPC, with this many servers");
  AddCount(command, "--workers", flags.workers, 1,
           "Run as daemons over gRPC, with this many workers");
  command.footer(
      R"(The job alone decides the model: lanes, servers and workers change no byte of it.

Examples:
  tally train examples/quickstart.yaml
  tally train job.yaml --set epochs=10 --out runs/longer
  tally train job.yaml --gpus 0,2
  tally train job.yaml --servers 2 --workers 3)");
}

void DescribeServer(CLI::App& command, Flags& flags) {
  command.description("Hold one shard of the weights; server 0 also runs the job");
  command.add_option("JOB", flags.job, "The job file; only server 0 reads it")->option_text(" ");
  AddCount(command, "--shard", flags.shard, 0,
           "This server's place in --cluster, from 0 (default 0)");
  command
      .add_option("--cluster", flags.cluster,
                  "Every server's address, in one order for all; port 0 takes a free port")
      ->option_text("HOST:PORT,...")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->required();
  command
      .add_option("--listen", flags.listen,
                  "Listen here instead of at this server's address in --cluster")
      ->option_text("HOST:PORT");
  AddJobFlags(command, flags);
  AddCount(command, "--min-workers", flags.min_workers, 1,
           "Wait for this many workers before the first step (default 1)");
  command
      .add_option("--spare-memory", flags.spare_mib,
                  "Room for gradients that arrive before their turn (default 512)")
      ->option_text("MIB")
      ->check(CLI::Range(0, 1 << 30));
  AddDaemonFlags(command, flags);
  AddDuration(command, "--linger", flags.linger,
              "At the end, tell latecomers that the job is over for this long");
  command.add_option("--address-pipe", flags.address_pipe)->group("");  // Hidden: the launcher's.
  command.footer(
      R"(Servers and workers start in any order, and all exit with 0 when the job is done.

Example, on three hosts:
  a$ tally server job.yaml --shard 0 --cluster a:7070,b:7070 --out run --insecure
  b$ tally server --shard 1 --cluster a:7070,b:7070 --insecure
  c$ tally worker --join a:7070 --insecure)");
}

void DescribeWorker(CLI::App& command, Flags& flags) {
  command.description("Compute gradients for a job that servers run");
  AddTarget(command, flags, "--join");
  AddLaneFlags(command, flags);
  AddDaemonFlags(command, flags);
  command.footer(
      R"(Server 0 gives it the job. It must find the job's data at the same paths, and may
join or leave at any time.

Examples:
  tally worker --join 127.0.0.1:7070
  tally worker --join runs/job --lanes 4)");
}

void DescribeStatus(CLI::App& command, Flags& flags) {
  command.description("Show a job's progress, servers and workers");
  AddTarget(command, flags, "TARGET");
  command.add_flag("--json", flags.json, "Print JSON, with the fields of proto/status.proto");
  command.footer(R"(A folder also answers after the job has ended.

Examples:
  tally status runs/quickstart
  tally status 127.0.0.1:7070 --json)");
}

void DescribeExport(CLI::App& command, Flags& flags) {
  command.description("Save a job's weights as safetensors, even while it runs");
  AddTarget(command, flags, "TARGET");
  command.add_option("FILE", flags.file, "The file to write")->option_text(" ")->required();
  command.footer(
      R"(The file holds the weights after one whole step, named as torch.nn.Sequential names them.

Example:
  tally export runs/quickstart now.safetensors)");
}

struct Command {
  std::string name;
  void (*describe)(CLI::App&, Flags&);
  Outcome (*run)(const Flags&);
};

Outcome Run(int argc, char** argv) {
  const std::vector<Command> commands = {{"train", DescribeTrain, Train},
                                         {"server", DescribeServer, Serve},
                                         {"worker", DescribeWorker, Work},
                                         {"status", DescribeStatus, ShowStatus},
                                         {"export", DescribeExport, Export}};
  CLI::App app(
      "tally trains neural networks on parameter servers, to the same bytes on any cluster.",
      "tally");
  app.get_formatter()->enable_footer_formatting(false);
  app.get_formatter()->enable_description_formatting(false);
  Flags flags;
  std::vector<std::string> names;
  for (const Command& command : commands) {
    command.describe(*app.add_subcommand(command.name), flags);
    names.push_back(command.name);
  }
  app.require_subcommand(0, 1);
  app.footer(R"(Start with:  tally train examples/quickstart.yaml
Learn more:  tally COMMAND --help

Exit codes: 0 done, 1 the run failed, 2 the input is wrong.)");

  if (argc > 1 && argv[1][0] != '-' && std::ranges::find(names, argv[1]) == names.end()) {
    return InputError("unknown command '", argv[1], "'; ", Suggest(argv[1], names));
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    return InputError(error.what(), "; see tally ",
                      chosen.empty() ? "" : chosen[0]->get_name() + " ", "--help");
  }
  for (const Command& command : commands) {
    if (app.got_subcommand(command.name)) return command.run(flags);
  }
  std::cerr << app.help();
  return kWrongInput;
}

void SetUpProcess() {
  // gRPC's own log lines repeat, less clearly, what tally reports.
  if (std::getenv("GRPC_VERBOSITY") == nullptr) {
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  }

  // gRPC allocates a buffer for every read. Giving those back to the system in between would cost
  // a page fault for every 4 KiB received.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);

  std::set_new_handler([] {
    std::cerr << "tally: out of memory; lower --lanes or 'batch.slice', or use more servers\n";
    _exit(kRunFailed);
  });
}

}  // namespace
}  // namespace tally

int main(int argc, char** argv) try {
  tally::SetUpProcess();
  const tally::Outcome outcome = tally::Run(argc, argv);
  if (outcome.ok()) return *outcome;
  std::cerr << "tally: " + tally::Printable(outcome.status().message()) + "\n";
  return absl::IsInvalidArgument(outcome.status()) ? tally::kWrongInput : tally::kRunFailed;
} catch (const std::exception& error) {
  std::cerr << "tally: " << error.what() << "\n";
  return tally::kRunFailed;
}
