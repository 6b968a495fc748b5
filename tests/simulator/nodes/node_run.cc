#include "tests/simulator/nodes/node_run.h"

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/errors.h"

namespace tally::simulator {
namespace {

using absl::Milliseconds;
using absl::Seconds;

constexpr absl::Duration kLongestStorm = absl::Minutes(2);

}  // namespace

NodeRun::NodeRun(const Trial& trial, uint64_t seed, Bug bug)
    : trial_(trial),
      outputs_(bucket_, {.is_writer = false}),
      cluster_(trial.job, trial.backend, seed, {}),
      dice_(cluster_.dice()),
      world_(cluster_.world()),
      site_{.cluster = cluster_,
            .store = bucket_,
            .faults = {.one_in = dice_.Among({0, 10, 30, 100})},
            .lease = Milliseconds(dice_.Among({1000, 5000})),
            .compute_time = Milliseconds(dice_.Among({10, 50, 200})),
            .bug = bug,
            .a_while = [this] { return AWhile(); }} {
  cluster_.options() = {.servers = 1 + static_cast<int>(dice_.Below(4)),
                        .spare_bytes = dice_.Among<int64_t>({0, 1 << 30}),
                        .checkpoints = {.every = site_.compute_time * dice_.Among({0, 10, 1000}),
                                        .keep = dice_.Among({1, 2, 3})},
                        .store = &outputs_};
  world_.resolve = std::bind_front(&NodeRun::Resolve, this);
}

absl::Status NodeRun::Run() {
  world_.SetRepeats(dice_.Among({0, 0, 10}));
  world_.After(kLongestStorm, [this] { Calm(); });
  for (int64_t nodes = dice_.Below(4); nodes > 0; --nodes) StartNode();
  Mend();
  // Faults come by the count of events, and not by the clock, so they hit the busy moments.
  const int64_t events = dice_.Among({30, 200, 700});
  for (int64_t faults = dice_.Below(10); faults > 0 && !cluster_.Done(); --faults) {
    for (int64_t i = dice_.Below(events); i > 0; --i) world_.Step();
    if (!is_calm_) Strike();
  }
  const bool ended = cluster_.RunUntil(
      [&] {
        return !site_.violation.ok() ||
               (std::ranges::none_of(nodes_, &SimulatedNode::running) && cluster_.Done());
      },
      absl::Hours(2));
  if (ended) cluster_.RunFor(Seconds(20));  // For requests that are still on their way.
  RETURN_IF_ERROR(site_.violation);
  if (!ended)
    return absl::InternalError("it hangs, waiting for " + cluster_.Status().waiting_for());
  for (const World::Process* worker : cluster_.workers()) {
    const absl::Status outcome = worker->outcome.value_or(absl::OkStatus());
    if (!outcome.ok() && !absl::IsCancelled(outcome)) return outcome;
  }
  if (absl::StrContains(log(), "malformed")) return absl::InternalError("a message was refused");
  RETURN_IF_ERROR(CheckCheckpoints());
  if (!cluster_.Done()) return absl::InternalError("the status is lost");
  if (cluster_.ReadOutputs() != trial_.last) return absl::InternalError("the outputs differ");
  return absl::OkStatus();
}

absl::Status NodeRun::CheckCheckpoints() {
  const CheckpointFiles files(outputs_, Cluster::kOut);
  ASSIGN_OR_RETURN(const FoundCheckpoints found, files.Find());
  if (found.manifests.empty() || !found.damage.empty())
    return absl::InternalError("a manifest is lost");
  const proto::Manifest& newest = found.manifests.back();
  for (const proto::StoredChunk& chunk : newest.chunks())
    RETURN_IF_ERROR(files.ReadChunk(newest.id(), chunk).status());
  return absl::OkStatus();
}

std::string NodeRun::Resolve(const World::Process& caller, const std::string& address) {
  if (address != Cluster::kFirstServer || nodes_.empty()) return address;
  const auto own =
      std::ranges::find_if(nodes_, [&](const auto& node) { return node.Owns(caller); });
  if (own != nodes_.end()) return own->first_server();
  // A node that is being made knows of none yet, and a client asks any.
  const SimulatedNode* any = caller.name == "client" ? AnyNode() : nullptr;
  return any == nullptr ? "" : any->first_server();
}

void NodeRun::StartNode() {
  const bool is_wild = !is_calm_ && dice_.OneIn(8);
  const double rate = is_wild ? dice_.Among({0.1, 8.0}) : dice_.Among({0.8, 1.0, 1.25});
  SimulatedNode& node = nodes_.emplace_back(site_, absl::StrCat("node ", nodes_.size() + 1), rate);
  if (!is_wild) return;
  // With such a clock, leases lapse again and again, and the job may get nowhere.
  world_.Log("clock", "runs wild on the newest node");
  world_.After(dice_.UpTo(Seconds(30)), [&node] { node.Kill(/*silently=*/false); });
}

void NodeRun::Mend() {
  if (AnyNode() == nullptr && !cluster_.Done()) StartNode();
  world_.After(dice_.UpTo(Seconds(2)), [this] { Mend(); });
}

void NodeRun::Strike() {
  SimulatedNode* const node = AnyNode();
  SimulatedNode* const other = AnyNode();
  if (node == nullptr) return;
  switch (dice_.Below(10)) {
    case 0:
    case 1:
      node->Kill(/*silently=*/dice_.OneIn(2));
      return StartNode();
    case 2:
      return node->Interrupt();
    case 3:
    case 4:
      return node->Freeze(AWhile());
    case 5:
      return node == other ? world_.BreakALink() : node->Partition(*other, AWhile());
    case 6:
      world_.Log("store", "goes away");
      site_.faults.away_until = world_.now() + dice_.UpTo(Seconds(dice_.Among({3, 60})));
      return;
    case 7: {
      proto::Header request;
      request.mutable_stop_request();
      cluster_.Ask(request);
      return;
    }
    default:
      return StartNode();
  }
}

void NodeRun::Calm() {
  is_calm_ = true;
  site_.faults.one_in = 0;
}

SimulatedNode* NodeRun::AnyNode() {
  std::vector<SimulatedNode*> running;
  for (SimulatedNode& node : nodes_) {
    if (node.running()) running.push_back(&node);
  }
  return running.empty() ? nullptr : running[dice_.Below(std::ssize(running))];
}

absl::Duration NodeRun::AWhile() {
  return dice_.UpTo(dice_.Among({Milliseconds(200), Seconds(8), Seconds(20), Seconds(45)}));
}

}  // namespace tally::simulator
