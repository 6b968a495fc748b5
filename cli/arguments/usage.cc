#include "cli/arguments/usage.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "cli/arguments/options.h"
#include "common/base/host_limits.h"
#include "common/base/release.h"

namespace tally {
namespace {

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

void DescribeNode(CLI::App& command, Flags& flags) {
  command.description("Train on several hosts, with this same command on each");
  AddJobFile(command, flags);
  AddJobFlags(command, flags);
  AddCount(command, "--servers", flags.servers, 1,
           "How many shards the nodes share among them (default 1)");
  AddServerFlags(command, flags);
  AddName(command, "--listen", flags.listen, "HOST:PORT",
          "Where to listen (default: as advertised, or else on a free port of loopback)");
  AddName(command, "--advertise", flags.advertise, "HOST[:PORT]",
          "Where the other nodes reach this one (default: where it listens)");
  AddDuration(command, "--lease", flags.lease,
              "Others take this node's shards once it has been silent for this long (default 5s)");
  AddLaneFlags(command, flags);
  AddProgramFlags(command, flags);
  AddPage(command, flags);
  AddDaemonFlags(command, flags);
  command.footer(
      R"(Each node is a worker, and holds a shard if one is free. Nodes find each other through
--out, which is a bucket or a folder that all share. They may come and go at any time,
and all exit with 0 when the job is done.

Examples, on hosts that have copies of one 'tally certs tls':
  tally node job.yaml --out s3://runs/a --servers 2 --listen 0.0.0.0:7070 --tls tls
  tally node --out /shared/b --listen 0.0.0.0:0 --tls tls -- python train.py)");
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
  AddServerFlags(command, flags);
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
    {"node", DescribeNode, RunNode},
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
