#include "tests/simulator/seeds.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/support/testing.h"

namespace tally::simulator {
namespace {

std::string replay_hint;

void PrintHintAndCrash(int signal) {
  [[maybe_unused]] const ssize_t ignored = write(2, replay_hint.data(), replay_hint.size());
  std::signal(signal, SIG_DFL);
  raise(signal);
}

}  // namespace

Seeds::Seeds(std::string program, int usual_count)
    : program_(std::move(program)), usual_count_(usual_count), last_(usual_count) {
  for (const int signal : {SIGABRT, SIGSEGV, SIGFPE}) std::signal(signal, PrintHintAndCrash);
  const char* chosen = std::getenv("TALLY_SEEDS");
  if (chosen == nullptr) return;

  const std::vector<std::string> bounds = absl::StrSplit(chosen, '-');
  CHECK(absl::SimpleAtoi(bounds.front(), &first_) && absl::SimpleAtoi(bounds.back(), &last_));
}

const std::string& Seeds::Begin(int seed) const {
  return replay_hint =
             absl::StrCat("\nTo replay: ./dev bazel test ", program_,
                          " --test_env=TALLY_SEEDS=", seed, " --test_filter=*.",
                          ::testing::UnitTest::GetInstance()->current_test_info()->name(), "\n");
}

}  // namespace tally::simulator
