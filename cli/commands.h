#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cluster/device.h"
#include "common/files.h"

// What each command does with its flags. main.cc explains them.
namespace tally {

struct Flags {
  std::string job;
  std::vector<std::string> assignments;
  std::string out;
  std::optional<absl::Duration> checkpoint_every;
  int keep_checkpoints = 3;
  std::string trace;

  DeviceRequest device;

  std::vector<std::string> program;  // What follows "--".
  std::string show_output = "main";
  std::optional<absl::Duration> lane_timeout;
  std::vector<int> inherited;       // See attached::Crew::Options.
  std::vector<int> program_output;  // From the launcher: its own output and errors.
  int servers = 0;
  int workers = 0;

  int shard = 0;
  std::vector<std::string> cluster;
  std::string listen;
  int min_workers = 1;
  int64_t spare_mib = 512;
  absl::Duration linger = absl::Seconds(2);
  int address_pipe = -1;
  bool progress_bar = true;

  bool insecure = false;
  absl::Duration patience = absl::Minutes(10);

  std::string target;  // An address, or a run's folder.
  bool json = false;
  std::string file;
  std::string variant;

  std::string array;
  std::string decimal;
  bool logits = false;
};

// An exit code, if the command has already said all there is to say.
using Outcome = absl::StatusOr<int>;

// The folder of the variant that the flags choose, or of the best; if there is no sweep, the run's.
absl::StatusOr<Path> ChosenFolder(const Flags& flags);

Outcome Train(const Flags& flags);
Outcome Serve(const Flags& flags);
Outcome Work(const Flags& flags);
Outcome ShowStatus(const Flags& flags);
Outcome Export(const Flags& flags);
Outcome Stop(const Flags& flags);
Outcome Verify(const Flags& flags);
Outcome Check(const Flags& flags);
Outcome Predict(const Flags& flags);

}  // namespace tally
