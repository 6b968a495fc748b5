#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include "absl/status/status.h"
#include "tests/simulator/fault_run.h"
#include "tests/simulator/nodes/bucket.h"
#include "tests/simulator/nodes/simulated_node.h"

namespace tally::simulator {

// Runs a job on nodes that share only a store, through faults drawn from a seed. No node that has
// ended comes back; new ones start.
class NodeRun {
 public:
  NodeRun(const Trial& trial, uint64_t seed, Bug bug = Bug::kNone);

  // Fails, saying how, unless the job ends in time with the undisturbed bytes, all nodes exit, none
  // fails, and no coordinator writes after its successor has begun to read.
  absl::Status Run();
  const std::string& log() { return world_.log(); }

 private:
  absl::Status CheckCheckpoints();
  std::string Resolve(const World::Process& caller, const std::string& address);
  void StartNode();
  void Mend();
  void Strike();
  void Calm();
  // Null if none runs.
  SimulatedNode* AnyNode();
  absl::Duration AWhile();

  const Trial& trial_;
  Bucket bucket_;
  StoreFileSystem outputs_;
  Cluster cluster_;
  Dice& dice_;
  World& world_;
  SimulatedNode::Site site_;
  std::deque<SimulatedNode> nodes_;
  bool is_calm_ = false;
};

}  // namespace tally::simulator
