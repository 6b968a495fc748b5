// From the command line to the exit code.

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <new>
#include <optional>
#include <string>
#include <vector>

#include "absl/log/globals.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "cli/arguments/completion.h"
#include "cli/arguments/usage.h"
#include "cli/console.h"
#include "cli/output.h"
#include "cluster/launch/interrupts.h"
#include "cluster/launch/launcher.h"
#include "common/base/errors.h"
#include "common/storage/buckets.h"

namespace tally {
namespace {

constexpr int kRunFailed = 1;
constexpr int kWrongInput = 2;

using Words = std::vector<std::string>;

bool MayHaveProgram(const Words& words) {
  return !words.empty() && (words[0] == "train" || words[0] == "worker" || words[0] == "node");
}

// Takes an attached program off the end.
void TakeProgram(Words& words, Flags& flags) {
  const auto dashes = std::ranges::find(words, "--");
  if (dashes == words.end() || !MayHaveProgram(words)) return;
  // There, "--" only ends the flags.
  if (dashes + 2 == words.end() &&
      (words.back().ends_with(".yaml") || words.back().ends_with(".yml")))
    return;
  flags.program.assign(dashes + 1, words.end());
  words.erase(dashes, words.end());
}

absl::Status CheckForStrayScript(const Words& words) {
  if (!MayHaveProgram(words)) return absl::OkStatus();
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string& word = words[i];
    // After a flag, it may be the flag's value.
    if (words[i - 1].starts_with('-') || word.starts_with('-') ||
        !(word.ends_with(".py") || word.ends_with(".jl")))
      continue;
    return InputError("a program goes after '--', as in: tally ", words[0], " -- ",
                      word.ends_with(".py") ? "python " : "julia ", word);
  }
  return absl::OkStatus();
}

// --http may stand alone, even before JOB, which the parser would take for its value.
void FillInHttp(Words& words) {
  const auto is_address = [](const std::string& word) {
    return !word.starts_with('-') &&
           (absl::StrContains(word, ':') || std::ranges::all_of(word, absl::ascii_isdigit));
  };
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] == "--http" && (i + 1 == words.size() || !is_address(words[i + 1])))
      words[i] += "=0";
  }
}

// Throws what CLI11 does. A flag that is not given keeps the value that it has in `flags`.
absl::Status Parse(CLI::App& app, Words words, Flags& flags) {
  const auto launcher = std::ranges::find(words, kLauncherFlag);
  if (launcher < std::ranges::find(words, "--") && (words[0] == "server" || words[0] == "worker")) {
    RETURN_IF_ERROR(Parse(app, {launcher + 1, words.end()}, flags));
    flags = ForDaemon(std::move(flags));
    words.erase(launcher, words.end());
  }
  flags.command_line = words;
  TakeProgram(words, flags);
  RETURN_IF_ERROR(CheckForStrayScript(words));
  FillInHttp(words);
  app.parse(Words(words.rbegin(), words.rend()));
  return absl::OkStatus();
}

// Further on, a bucket that cannot be read would pass for an empty one.
absl::Status CheckBuckets(const std::string& command, const Flags& flags) {
  const bool waits = command == "node" || command == "server" || command == "worker";
  for (const std::string& folder : {flags.out, flags.target, flags.from}) {
    const absl::Status status = CheckBucket(folder);
    if (!waits || !absl::IsUnavailable(status)) RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

Outcome Run(const Words& words, Flags& flags) {
  CLI::App app("", "tally");
  DescribeCommands(app, flags);
  if (!words.empty() && words[0] == kCompleteCommand) {
    for (const std::string& choice : Complete(app, absl::MakeSpan(words).subspan(1))) {
      std::cout << choice << "\n";
    }
    return 0;
  }
  if (!words.empty() && !words[0].starts_with('-') &&
      app.get_subcommand_no_throw(words[0]) == nullptr) {
    return InputError("unknown command '", words[0], "'; ", Suggest(words[0], Complete(app, {""})));
  }
  try {
    RETURN_IF_ERROR(Parse(app, words, flags));
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    return InputError(error.what(), "; see tally ",
                      chosen.empty() ? "" : chosen[0]->get_name() + " ", "--help");
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kWrongInput;
  }
  RETURN_IF_ERROR(CheckBuckets(words[0], flags));
  return RunCommand(app, flags);
}

void SetUpProcess() {
  DieOfInterrupts();

  // gRPC's own resolver knows only DNS and /etc/hosts. This one finds what other programs do.
  setenv("GRPC_DNS_RESOLVER", "native", /*replace=*/0);

  // gRPC's own log lines repeat, less clearly, what tally reports.
  if (std::getenv("GRPC_VERBOSITY") == nullptr) {
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  }

  // gRPC allocates a buffer for every read. Giving those back to the system in between would cost
  // a page fault for every 4 KiB received.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);

  // A write past `ulimit -f` then fails, like one to a full disk.
  std::signal(SIGXFSZ, SIG_IGN);

  std::set_new_handler([] {
    std::cerr << "tally: out of memory; lower --lanes or 'batch.slice', or use more servers\n";
    _exit(kRunFailed);
  });
}

int Conclude(Outcome outcome, bool is_json) {
  if (outcome.value_or(kRunFailed) == 0) {
    if (const absl::Status printed = FlushOutput(); !printed.ok()) outcome = printed;
  }
  const absl::Status& status = outcome.status();
  const std::string_view message = status.message();
  const bool is_stopped = absl::IsCancelled(status);
  if (is_stopped) {
    const std::string line = is_json ? JsonLogLine("info", message) : Printable(message) + "\n";
    if (!(std::cout << line << std::flush)) std::cerr << line;
  } else if (!status.ok()) {
    std::cerr << (is_json ? JsonLogLine("error", message)
                          : "tally: " + PrintableLines(message) + "\n");
  }
  const bool is_done = outcome.ok() && *outcome == 0;
  if (const std::optional<int> signal = CaughtInterrupt(); signal && !is_done) DieOf(*signal);
  if (outcome.ok() || is_stopped) return outcome.value_or(0);
  return absl::IsInvalidArgument(status) ? kWrongInput : kRunFailed;
}

}  // namespace
}  // namespace tally

int main(int argc, char** argv) try {
  tally::SetUpProcess();
  tally::Flags flags;
  const tally::Outcome outcome = tally::Run({argv + 1, argv + argc}, flags);
  return tally::Conclude(outcome, flags.log_format == "json");
} catch (const std::exception& error) {
  std::cerr << "tally: " << error.what() << "\n";
  return tally::kRunFailed;
}
