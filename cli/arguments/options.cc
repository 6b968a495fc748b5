#include "cli/arguments/options.h"

#include "absl/strings/numbers.h"

namespace tally {
namespace {

// `Duration` may be an optional one.
template <typename Duration>
void AddTime(CLI::App& command, const std::string& name, Duration& duration,
             const std::string& help) {
  const auto parse = [&duration, name](const std::string& text) {
    double seconds = 0;
    const std::string with_unit =
        absl::SimpleAtod(text, &seconds) && text != "inf" ? text + "s" : text;
    absl::Duration parsed;
    if (!absl::ParseDuration(with_unit, &parsed) || parsed < absl::ZeroDuration()) {
      throw CLI::ValidationError(name,
                                 "expected a time such as 30s, 10m or 2h, not '" + text + "'");
    }
    duration = parsed;
  };
  command.add_option_function<std::string>(name, parse, help)->option_text("TIME");
}

}  // namespace

void AddArgument(CLI::App& command, const std::string& name, std::string& value,
                 const std::string& help) {
  command.add_option(name, value, help)->option_text(" ")->required();
}

void AddCount(CLI::App& command, const std::string& name, int& count, int least,
              const std::string& help) {
  command.add_option(name, count, help)->option_text("N")->check(CLI::Range(least, 4096));
}

void AddDuration(CLI::App& command, const std::string& name, absl::Duration& duration,
                 const std::string& help) {
  AddTime(command, name, duration, help);
}

CLI::Option* AddName(CLI::App& command, const std::string& name, std::string& path,
                     const std::string& kind, const std::string& help) {
  return command.add_option(name, path, help)
      ->option_text(kind)
      ->check([](const std::string& text) { return text.empty() ? "the name is empty" : ""; });
}

void AddAssignments(CLI::App& command, Flags& flags, const std::string& help) {
  command.add_option("--set", flags.assignments, help + "; may be repeated")
      ->option_text("KEY=VALUE")
      ->allow_extra_args(false);
}

void AddJobFlags(CLI::App& command, Flags& flags) {
  command
      .add_option(
          "--out", flags.out,
          "Folder or s3://BUCKET/FOLDER for checkpoints, the model and the metrics (default "
          "runs/JOB)")
      ->option_text("DIR");
  AddAssignments(command, flags, "Change a field of the job, as in --set optimizer.lr=0.01");
  AddName(command, "--from", flags.from, "RUN[@STEP]",
          "Start a new run from another's weights, optimizer state and place in the data");
  AddTime(command, "--checkpoint-every", flags.checkpoint_every,
          "Time between checkpoints (default 30s, or more if they would take over 3% of it)");
  AddCount(command, "--keep-checkpoints", flags.keep_checkpoints, 1,
           "How many checkpoints to keep (default 3)");
  command
      .add_option("--embedding-memory", flags.embedding_mib,
                  "Stop at a checkpoint once a server's embedding tables take this much (default: "
                  "80% of its memory)")
      ->option_text("MIB")
      ->check(CLI::Range(1, 1 << 30));
}

void AddServerFlags(CLI::App& command, Flags& flags) {
  AddCount(command, "--min-workers", flags.min_workers, 1,
           "Wait for this many workers before the first step (default 1)");
  command
      .add_option("--spare-memory", flags.spare_mib,
                  "Room for gradients that arrive before their turn (default 512, or memory / 8)")
      ->option_text("MIB")
      ->check(CLI::Range(0, 1 << 30));
}

void AddDeviceFlags(CLI::App& command, Flags& flags) {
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

void AddLaneFlags(CLI::App& command, Flags& flags) {
  AddCount(command, "--lanes", flags.device.lanes, 1,
           "Slices that each worker computes at once (default: one for each usable core or GPU)");
  AddCount(command, "--threads", flags.device.threads, 1,
           "Cores for each slice on a CPU; it changes no byte (default: any that are idle)");
  AddDeviceFlags(command, flags);
}

CLI::Option* AddJobFile(CLI::App& command, Flags& flags) {
  return command
      .add_option("JOB", flags.job, "A YAML file: model, data, optimizer, batch and seed")
      ->option_text(" ");
}

void AddSecurityFlags(CLI::App& command, Flags& flags) {
  AddName(command, "--tls", flags.tls, "DIR",
          "Use mutual TLS, with the files from 'tally certs DIR'");
  AddName(command, "--token-file", flags.token_file, "FILE",
          "A secret that every call must carry (a job's folder has its own)");
  command.add_flag("--insecure", flags.insecure, "Allow addresses other than loopback without TLS");
}

void AddOutputFlags(CLI::App& command, Flags& flags) {
  command.add_option("--log-format", flags.log_format, "How to print (default text)")
      ->option_text("text|json")
      ->check(CLI::IsMember({"text", "json"}));
  command.add_option("--trace", flags.trace, "Write a timeline of every task, for ui.perfetto.dev")
      ->option_text("FILE");
}

void AddPage(CLI::App& command, Flags& flags) {
  command
      .add_option(
          "--http", flags.http,
          "Serve a live page and /metrics (default: on a free port of loopback); may be repeated")
      ->option_text("[[HOST:]PORT]")
      ->allow_extra_args(false);
}

void AddDaemonFlags(CLI::App& command, Flags& flags) {
  AddOutputFlags(command, flags);
  AddSecurityFlags(command, flags);
  command
      .add_option("--health", flags.health,
                  "Answer gRPC health checks here, from anyone, and nothing else")
      ->option_text("HOST:PORT");
  AddDuration(command, "--patience", flags.patience,
              "Exit with 1 after reaching nobody for this long (default 10m)");
}

void AddProgramFlags(CLI::App& command, Flags& flags) {
  command
      .add_option("--show-output", flags.show_output,
                  "Which lanes of a PROGRAM may print (default main)")
      ->option_text("main|all|none")
      ->check(CLI::IsMember({"main", "all", "none"}));
  AddTime(command, "--lane-timeout", flags.lane_timeout,
          "Replace a lane of a PROGRAM whose slice takes longer (default: 1m more than ten "
          "times its slowest)");
}

void AddHiddenPair(CLI::App& command, const std::string& name, std::vector<int>& pair) {
  command.add_option(name, pair)->delimiter(',')->expected(2)->group("");
}

void AddChoiceOfWeights(CLI::App& command, Flags& flags) {
  command
      .add_option("--variant", flags.variant,
                  "Which of a sweep's models to take (default: the best)")
      ->option_text("NAME");
  command.add_flag("--ema", flags.ema, "Take the averaged weights of a job with 'ema'");
}

void AddTarget(CLI::App& command, Flags& flags, const std::string& name) {
  command.add_option(name, flags.target, "HOST:PORT of server 0, or the job's --out folder")
      ->option_text(name.starts_with('-') ? "ADDRESS|DIR" : " ")
      ->required();
}

}  // namespace tally
