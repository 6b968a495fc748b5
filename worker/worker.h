#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/protocol/machine.h"
#include "common/protocol/uplink.h"
#include "model/backend.h"
#include "worker/scheduler.h"
#include "worker/shard_links.h"
#include "worker/workload.h"

namespace tally {

// A worker, as a machine. It gets the job from the coordinator and the weights from the shards,
// and holds nothing that another worker could not compute again.
class Worker final : public Machine, private SliceRunner::Observer {
 public:
  struct Options {
    std::string coordinator;  // Its address.
    std::string name;
    Capacity capacity;
    absl::Duration patience = absl::InfiniteDuration();
    // Within the process a push copies nothing, and the last addition is best left to the shard.
    ShardPlace shards = ShardPlace::kRemote;
  };

  // The job that an attached program has registered, and how to have it computed.
  struct Attachment {
    proto::Plan plan;
    std::vector<Payload> first_weights;
    bool shows_output = false;
    std::function<absl::StatusOr<std::unique_ptr<Workload>>()> open;  // From a task.
    // Takes the safetensors files of the model and of any average, once the job is done. It must
    // not block.
    std::function<void(const proto::Result&, Payload model, Payload ema)> on_result;
    int stage = 0;  // How many jobs the program has finished before.
  };

  // Computes a job file's model. Keeps a reference to `backend`.
  Worker(Options options, const Backend& backend)
      : options_(std::move(options)), backend_(&backend) {}
  Worker(Options options, Attachment attachment)
      : options_(std::move(options)), attachment_(std::move(attachment)) {}

 private:
  struct Download {
    Payload data;  // As far as it has come.
    int64_t bytes = 0;

    bool is_whole() const { return std::cmp_equal(data.size(), bytes); }
  };

  void OnStarted() override;
  void OnTick() override;
  void OnInterrupted() override;
  void OnLinkUp(LinkId link) override;
  void OnLinkDown(LinkId link, const std::string& reason) override;
  absl::Status OnMessage(LinkId link, Message message) override;
  void OnBadMessage(LinkId link, const absl::Status& error) override;
  void Advance() override;

  void OnEvaluated(WeightsId weights, int part, int64_t slice, Evaluated evaluated) override;
  void OnDecided(const proto::Decision& decision) override;
  void OnJobFailed(const absl::Status& error) override;

  absl::Status OnWelcome(const proto::Welcome& welcome);
  absl::Status ForHooks(Message message);
  absl::Status ForAttachment(Message message);
  void OnOpened(absl::StatusOr<std::unique_ptr<Workload>> workload);
  void DialShards();
  void OnPing(const proto::Ping& ping);
  void Report();
  // Before the result of the slice that has raised them leaves.
  void ReportNewWarnings();

  const Options options_;
  // It has one of these.
  const Backend* backend_ = nullptr;
  std::optional<Attachment> attachment_;
  Download model_;
  Download ema_;
  proto::Hello hello_;
  proto::Welcome welcome_;  // The latest.
  std::unique_ptr<Uplink> coordinator_;
  bool welcomed_ = false;  // On the present link.
  absl::Status failure_;

  // These exist once the job is open.
  absl::Duration opening_;
  std::unique_ptr<Workload> workload_;
  std::unique_ptr<Scheduler> scheduler_;
  std::unique_ptr<ShardLinks> shards_;
};

}  // namespace tally
