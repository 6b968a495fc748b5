#include "cli/usage.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/host_limits.h"
#include "common/base/release.h"

namespace tally {
namespace {

// One that is given by its position, and must be.
template <typename Value>
void AddArgument(CLI::App& command, const std::string& name, Value& value,
                 const std::string& help) {
  command.add_option(name, value, help)->option_text(" ")->required();
}

void AddCount(CLI::App& command, const std::string& name, int& count, int least,
              const std::string& help) {
  command.add_option(name, count, help)->option_text("N")->check(CLI::Range(least, 4096));
}

// `Duration` may be an optional one.
template <typename Duration>
void AddDuration(CLI::App& command, const std::string& name, Duration& duration,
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

// An empty name, as from a variable that is not set, must not pass for no flag at all.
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
      .add_option("--out", flags.out,
                  "Folder for checkpoints, the model and the metrics (default runs/JOB)")
      ->option_text("DIR");
  AddAssignments(command, flags, "Change a field of the job, as in --set optimizer.lr=0.01");
  AddName(command, "--from", flags.from, "RUN[@STEP]",
          "Start a new run from another's weights, optimizer state and place in the data");
  AddDuration(command, "--checkpoint-every", flags.checkpoint_every,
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
  AddDuration(command, "--lane-timeout", flags.lane_timeout,
              "Replace a lane of a PROGRAM whose slice takes longer (default: 1m more than ten "
              "times its slowest)");
}

// For two file descriptors that tally's own code passes on.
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

void DescribeTrain(CLI::App& command, Flags& flags) {
  command.description("Train a job file, or your own program after '--', on this host");
  AddJobFile(command, flags);
  AddJobFlags(command, flags);
  AddLaneFlags(command, flags);
  AddCount(command, "--servers", flags.servers, 1,
           "Run as daemons over gRPC, with this many servers");
  AddCount(command, "--workers", flags.workers, 1,
           "Run as daemons over gRPC, with this many workers");
  AddProgramFlags(command, flags);
  AddPage(command, flags);
  AddOutputFlags(command, flags);
  AddSecurityFlags(command, flags);
  AddHiddenPair(command, "--inherit", flags.inherited);
  command.footer(
      R"(The job alone decides the model: lanes, servers and workers change no byte of it.
After Ctrl-C or a crash, the same command resumes it.

Examples:
  tally train job.yaml --http
  tally train job.yaml --set epochs=10 --out runs/longer
  tally train job.yaml --gpus 0,2
  tally train job.yaml --servers 2 --workers 3
  tally train --lanes 4 -- python train.py)");
}

void DescribeServer(CLI::App& command, Flags& flags) {
  command.description("Hold one shard of the weights; server 0 also runs the job");
  command
      .add_option(
          "JOB", flags.job,
          "The job file; only server 0 reads it. Without one, the workers' PROGRAM sets up the job")
      ->option_text(" ");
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
                  "Room for gradients that arrive before their turn (default 512, or memory / 8)")
      ->option_text("MIB")
      ->check(CLI::Range(0, 1 << 30));
  AddPage(command, flags);
  AddDaemonFlags(command, flags);
  AddDuration(command, "--linger", flags.linger,
              "At the end, tell latecomers that the job is over for this long (default 2s)");
  command.add_option("--address-pipe", flags.address_pipe)->group("");  // Hidden: the launcher's.
  command.add_flag("!--no-progress-bar", flags.progress_bar)->group("");
  command.footer(
      R"(Servers and workers start in any order, and all exit with 0 when the job is done.
Each server keeps its checkpoints in --out, and may be started again if it dies.

Example, on three hosts that have copies of one 'tally certs tls':
  a$ tally server job.yaml --shard 0 --cluster a:7070,b:7070 --out run --tls tls
  b$ tally server --shard 1 --cluster a:7070,b:7070 --out run --tls tls
  c$ tally worker --join a:7070 --tls tls)");
}

void DescribeWorker(CLI::App& command, Flags& flags) {
  command.description("Compute gradients for a job that servers run");
  AddTarget(command, flags, "--join");
  AddLaneFlags(command, flags);
  AddProgramFlags(command, flags);
  // Hidden: the launcher's.
  AddHiddenPair(command, "--program-output", flags.program_output);
  command.add_option("--cores", flags.device.cores)->group("");
  AddDaemonFlags(command, flags);
  command.footer(
      R"(Server 0 gives it the job. It must find the job's data at the same paths, and may
join or leave at any time.

Examples:
  tally worker --join 127.0.0.1:7070
  tally worker --join runs/job --lanes 4
  tally worker --join 127.0.0.1:7070 -- python train.py)");
}

void DescribeStatus(CLI::App& command, Flags& flags) {
  command.description("Show a job's progress, servers and workers");
  AddTarget(command, flags, "TARGET");
  command.add_flag("--json", flags.json, "Print JSON, with the fields of proto/status.proto");
  command.add_flag("--watch", flags.watch, "Show it anew every second, until the job ends");
  AddSecurityFlags(command, flags);
  command.footer(R"(A folder also answers after the job has ended.

Examples:
  tally status runs/quickstart --watch
  tally status 127.0.0.1:7070 --json)");
}

void DescribeExport(CLI::App& command, Flags& flags) {
  command.description(
      "Save a job's weights as safetensors, or its model as ONNX, even while it runs");
  AddTarget(command, flags, "TARGET");
  AddArgument(command, "FILE", flags.file, "The file to write; ONNX if it ends in .onnx");
  AddChoiceOfWeights(command, flags);
  AddSecurityFlags(command, flags);
  command.footer(
      R"(The file holds the weights after one whole step, named as torch.nn.Sequential names them.
ONNX needs the run's folder. The model then prepares its inputs as the job did.

Examples:
  tally export runs/quickstart now.safetensors
  tally export runs/quickstart model.onnx)");
}

void DescribeStop(CLI::App& command, Flags& flags) {
  command.description("Take a checkpoint and end a job's daemons");
  AddTarget(command, flags, "TARGET");
  command.add_flag("--force", flags.force, "Stop even if the checkpoint cannot be written");
  AddSecurityFlags(command, flags);
  command.footer(R"(They exit with 0. Running the job again resumes it, on any cluster.

Example:
  tally stop runs/quickstart)");
}

void DescribeVerify(CLI::App& command, Flags& flags) {
  command.description("Replay the steps between a run's two newest checkpoints, and compare");
  AddArgument(command, "DIR", flags.target,
              "The job's --out folder, with every server's checkpoints");
  AddAssignments(command, flags, "Say where the data is now: --set data.train.inputs=/data/x.npy");
  AddLaneFlags(command, flags);
  command.footer(
      R"(It needs the job's data, and a host that rounds as the job's workers did. It exits with 1
if the result differs, or if it cannot check.

Example:
  tally verify runs/quickstart)");
}

void DescribeCheck(CLI::App& command, Flags& flags) {
  command.description("Show a job's layers, its data as read, and its memory, without training");
  AddJobFile(command, flags)->required();
  AddAssignments(command, flags, "Change a field of the job, as in --set batch.slice=16");
  AddCount(command, "--lanes", flags.device.lanes, 1,
           "Size a worker with this many lanes (default: this host's cores)");
  AddCount(command, "--servers", flags.servers, 1, "Size one of this many servers (default 1)");
  command.footer(R"(It fetches and converts the data as training would.

Example:
  tally check job.yaml)");
}

// Returns them.
std::vector<CLI::Option*> AddReadingFlags(CLI::App& command, Flags& flags) {
  return {
      command.add_option("--array", flags.array, "Which array of an NPZ file to take")
          ->option_text("NAME"),
      command
          .add_option("--decimal", flags.decimal,
                      "What starts the decimals, if a table does not show it")
          ->option_text("point|comma")
          ->check(CLI::IsMember({"point", "comma"})),
      command.add_option("--encoding", flags.encoding, "That of a table, such as windows-1251")
          ->option_text("NAME"),
      command.add_option("--sheet", flags.sheet, "Which sheet of a workbook to take")
          ->option_text("NAME"),
      command
          .add_option("--header", flags.header, "Whether a table has one, if training's had none")
          ->option_text("true|false")};
}

void DescribePredict(CLI::App& command, Flags& flags) {
  command.description("Run a trained model on new data, and write CSV");
  AddArgument(command, "DIR", flags.target, "The --out folder of a job, which may still run");
  AddArgument(command, "INPUT", flags.file,
              "A table, an array, a text, an image or a folder of images");
  command.add_option("--out", flags.out, "The file to write (default: standard output)")
      ->option_text("FILE");
  AddChoiceOfWeights(command, flags);
  command.add_flag("--logits", flags.logits, "Add the model's outputs as they are");
  AddReadingFlags(command, flags);
  AddSecurityFlags(command, flags);
  AddDeviceFlags(command, flags);
  command.footer(R"(The data is prepared as it was in training, and classes have their names.

Examples:
  tally predict runs/houses new.csv --out prices.csv
  tally predict runs/pets photos/)");
}

void DescribeGenerate(CLI::App& command, Flags& flags) {
  command.description("Continue a text with a trained language model");
  AddArgument(command, "DIR", flags.target, "The --out folder of a job, which may still run");
  CLI::Option* prompt =
      command.add_option("--prompt", flags.prompt, "The text to continue (default: a new line)")
          ->option_text("TEXT");
  command.add_option("--tokens", flags.tokens, "The same as numbers; it then writes numbers too")
      ->option_text("N,N,...")
      ->excludes(prompt);
  constexpr int64_t kMost = 1'000'000'000;
  command.add_option("--length", flags.length, "How many tokens to add (default 200)")
      ->option_text("N")
      ->check(CLI::Range(int64_t{1}, kMost));
  command
      .add_option("--temperature", flags.temperature,
                  "Lower is safer, and 0 takes the likeliest token (default 1)")
      ->option_text("T")
      ->check([](const std::string& text) {
        double value = 0;
        return absl::SimpleAtod(text, &value) && value >= 0 ? "" : "expected a number from 0 up";
      });
  command
      .add_option("--top-k", flags.top_k, "Choose among so many of the likeliest (default: all)")
      ->option_text("N")
      ->check(CLI::Range(int64_t{0}, kMost));
  command.add_option("--seed", flags.seed, "The same seed gives the same text (default 0)")
      ->option_text("N");
  AddChoiceOfWeights(command, flags);
  AddSecurityFlags(command, flags);
  AddDeviceFlags(command, flags);
  command.footer(R"(Examples:
  tally generate runs/gpt --prompt "In the beginning" --temperature 0.8
  tally generate runs/tuned --tokens 464,3290 --length 20)");
}

void DescribeEval(CLI::App& command, Flags& flags) {
  command.description("Score a trained model on data that has targets");
  AddArgument(command, "DIR", flags.target, "The --out folder of a job, which may still run");
  CLI::Option* data = AddName(command, "DATA", flags.file, " ",
                              "A table, an array, a text, or a folder of images by class (default: "
                              "the job's evaluation data)");
  AddName(command, "--targets", flags.targets, "FILE|NAME",
          "Those of an array: a file, or a name in the same NPZ file")
      ->needs(data);
  command.add_flag("--json", flags.json, "Print JSON, like 'eval' in a run's result.json");
  AddChoiceOfWeights(command, flags);
  for (CLI::Option* option : AddReadingFlags(command, flags)) option->needs(data);
  AddSecurityFlags(command, flags);
  AddDeviceFlags(command, flags);
  command.footer(R"(It prints the loss, and every metric that suits the job.

Examples:
  tally eval runs/houses sold.csv
  tally eval runs/pets photos/ --json
  tally eval runs/digits x.npy --targets y.npy)");
}

void DescribeInit(CLI::App& command, Flags& flags) {
  command.description("Write a job file to start from");
  command.add_option("FILE", flags.file, "The file to write (default job.yaml)")->option_text(" ");
  command.footer("Example:\n  tally init && tally train job.yaml");
}

void DescribeCerts(CLI::App& command, Flags& flags) {
  command.description("Make a job's own authority, and the certificate for its --tls");
  AddArgument(command, "DIR", flags.target, "The folder for ca.crt, tls.crt and tls.key");
  command.add_option("--days", flags.days, "How long they are valid (default 365)")
      ->option_text("N")
      ->check(CLI::Range(1, 36500));
  command.footer(
      R"(Whoever has tls.key may join, read and stop the job. A valid set that is there is kept.

Example:
  tally certs tls)");
}

void DescribeCompletion(CLI::App& command, Flags& flags) {
  command.description("Print a script that has a shell complete tally's commands and flags");
  command.add_option("SHELL", flags.shell, "The shell")
      ->option_text("bash|zsh|fish")
      ->check(CLI::IsMember({"bash", "zsh", "fish"}))
      ->required();
  command.footer(R"(Examples, for a shell's start-up file:
  source <(tally completion bash)
  tally completion fish | source)");
}

struct Command {
  const char* name;
  void (*describe)(CLI::App&, Flags&);
  Outcome (*run)(const Flags&);
};

constexpr auto kCommands = std::to_array<Command>({
    {"init", DescribeInit, Init},
    {"check", DescribeCheck, Check},
    {"train", DescribeTrain, Train},
    {"predict", DescribePredict, Predict},
    {"generate", DescribeGenerate, Generate},
    {"eval", DescribeEval, Eval},
    {"server", DescribeServer, Serve},
    {"worker", DescribeWorker, Work},
    {"certs", DescribeCerts, MakeCertificates},
    {"status", DescribeStatus, ShowStatus},
    {"export", DescribeExport, Export},
    {"stop", DescribeStop, Stop},
    {"verify", DescribeVerify, Verify},
    {"completion", DescribeCompletion, PrintCompletion},
});

}  // namespace

void DescribeCommands(CLI::App& app, Flags& flags) {
  app.description(
      "tally trains neural networks on parameter servers, to the same bytes on any cluster.");
  app.get_formatter()->enable_footer_formatting(false);
  app.get_formatter()->enable_description_formatting(false);
  app.set_version_flag("--version", absl::StrCat("tally ", kRelease), "Print the version and exit");
  // A server may hold twice this, and must stay within a small container's limit.
  flags.spare_mib = std::min(flags.spare_mib, UsableMemory() / 8 >> 20);
  for (const Command& command : kCommands)
    command.describe(*app.add_subcommand(command.name), flags);
  app.require_subcommand(0, 1);
  app.footer(R"(Start with:  tally init && tally train job.yaml
Learn more:  tally COMMAND --help

Exit codes: 0 done, 1 the run failed, 2 the input is wrong.)");
}

Outcome RunCommand(const CLI::App& app, const Flags& flags) {
  const auto is_chosen = [&](const Command& command) { return app.got_subcommand(command.name); };
  return std::ranges::find_if(kCommands, is_chosen)->run(flags);
}

}  // namespace tally
