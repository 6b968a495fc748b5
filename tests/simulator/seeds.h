#pragma once

#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "gtest/gtest.h"

namespace tally::simulator {

// The seeds of a test: from 1, or those of TALLY_SEEDS, as in "7" or "1-200000".
class Seeds {
 public:
  // `program` is the test's Bazel target.
  Seeds(std::string program, int usual_count);

  int first() const { return first_; }
  int last() const { return last_; }

  // Returns the command that replays this seed, and has a crash print it too.
  const std::string& Begin(int seed) const;

  // Runs what `run_for` gives for each seed. Some run must log each of `sights`, or the faults have
  // become too mild.
  template <typename RunFor>
  void ExpectAllPass(const RunFor& run_for, const std::vector<std::string>& sights) const {
    std::map<std::string, int> seen;
    for (int seed = first_; seed <= last_; ++seed) {
      const std::string& replay_hint = Begin(seed);
      auto run = run_for(seed);
      const absl::Status result = run.Run();
      if (first_ == last_ || !result.ok()) std::cout << run.log();
      ASSERT_TRUE(result.ok()) << result.message() << replay_hint;
      for (const std::string& sight : sights) seen[sight] += absl::StrContains(run.log(), sight);
    }
    for (const auto& [sight, count] : seen) {
      std::cout << count << " schedules with: " << sight << "\n";
      EXPECT_TRUE(count > 0 || last_ - first_ + 1 < usual_count_) << sight;
    }
  }

 private:
  std::string program_;
  int usual_count_;
  int first_ = 1;
  int last_;
};

}  // namespace tally::simulator
