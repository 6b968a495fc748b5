#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cluster/grpc/credentials.h"
#include "cluster/launch/device.h"
#include "common/base/files.h"

namespace tally {

// The command line, as parsed. arguments/usage.cc explains each flag.
struct Flags {
  std::vector<std::string> command_line;  // As it was given, for the daemons of a local cluster.

  std::string job;
  std::vector<std::string> assignments;
  std::string out;
  std::string from;  // RUN or RUN@STEP.
  std::optional<absl::Duration> checkpoint_every;
  int keep_checkpoints = 3;
  std::string trace;
  std::vector<std::string> http;
  std::string log_format = "text";

  DeviceRequest device;

  std::vector<std::string> program;  // What follows "--".
  std::string show_output = "main";
  std::optional<absl::Duration> lane_timeout;
  std::vector<int> inherited;       // See attached::AttachedProgram::Options.
  std::vector<int> program_output;  // From the launcher: its own output and errors.
  int servers = 0;
  int workers = 0;

  int shard = 0;
  std::vector<std::string> cluster;
  std::string listen;
  std::string advertise;
  absl::Duration lease = absl::Seconds(5);
  int min_workers = 1;
  int64_t spare_mib = 512;
  std::optional<int64_t> embedding_mib;
  absl::Duration linger = absl::Seconds(2);
  int address_pipe = -1;
  bool progress_bar = true;
  bool is_launched = false;  // By `tally train`, which sees its workers end.

  std::string tls;
  std::string token_file;
  bool insecure = false;
  std::string health;
  absl::Duration patience = absl::Minutes(10);

  std::string target;  // An address, or a run's folder.
  bool json = false;
  bool watch = false;
  bool force = false;
  std::string file;
  std::string variant;
  bool ema = false;

  std::string array;
  std::string targets;
  std::string decimal;
  std::string encoding;
  std::string sheet;
  std::optional<bool> header;
  bool logits = false;

  std::string prompt;
  std::optional<std::string> tokens;
  int64_t length = 200;
  double temperature = 1;
  int64_t top_k = 0;
  uint64_t seed = 0;

  int days = 365;
  std::string shell;
};

// The run's folder, by --out or by default.
Path OutFolder(const Flags& flags);

// What a daemon of a local cluster takes over from the `tally train` that has started it.
Flags ForDaemon(Flags launcher);

// Reads the files that the flags name.
absl::StatusOr<Credentials> CredentialsOf(const Flags& flags);

}  // namespace tally
