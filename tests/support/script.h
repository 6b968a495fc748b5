#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "common/protocol/machine.h"

namespace tally {

// Plays a machine's peers by hand. Headers are written in protobuf's text format, and tasks run as
// soon as they start.
class Script {
 public:
  struct Sent {
    std::string header;  // On one line.
    std::vector<float> data;
  };

  explicit Script(Machine& machine) : machine_(machine) { Handle(Started{}); }

  void Handle(Event event);
  void Receive(int64_t link, const std::string& header, const std::vector<float>& data = {});

  // What the machine has sent on a link since the last call. Closing it shows as "closed".
  std::vector<Sent> Take(int64_t link) { return std::exchange(sent_[LinkId(link)], {}); }
  std::vector<std::string> TakeHeaders(int64_t link);
  // The error with which the machine has ended, if any.
  const absl::Status& error() const { return error_; }

 private:
  Machine& machine_;
  std::map<LinkId, std::vector<Sent>> sent_;
  absl::Status error_;
};

}  // namespace tally
