#pragma once

#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "common/protocol/machine.h"
#include "job/prepared_job.h"
#include "server/store/checkpoint_files.h"
#include "server/store/first_weights_file.h"
#include "server/store/run_store.h"

namespace tally {

// A job that has passed every check, and where it goes on from.
struct OpenJob {
  PreparedJob job;
  FoundCheckpoints checkpoints;
  int stage = 0;              // How many jobs its program has finished before.
  RunStore* store = nullptr;  // Of its folder.
};

// Gets a coordinator its job from the first worker that has an attached program: the plan, and
// unless there is a checkpoint, the first weights. Meanwhile it keeps all other peers waiting.
class Registrar {
 public:
  // It is called in a disk task, and again if a worker is lost before its first weights are in.
  using Opener = std::function<absl::StatusOr<OpenJob>(proto::Plan, int stage)>;

  // Keeps a reference to `store`, which is that of a program's first job.
  Registrar(Outbox& out, Opener open, RunStore& store)
      : out_(out), open_(std::move(open)), store_(store) {}

  // After an error, the peer is to be refused.
  absl::Status OnHello(LinkId link, const proto::Hello& hello);
  absl::Status OnMessage(LinkId link, Message message);
  void OnLinkDown(LinkId link);
  void Heartbeat();
  void Advance();

  // Once it is open, or has failed to.
  std::optional<absl::StatusOr<OpenJob>> TakeJob() { return std::exchange(job_, std::nullopt); }
  bool has_worker() const;
  // All who wait, with what they have said.
  const std::map<LinkId, proto::Hello>& peers() const { return peers_; }

 private:
  struct Upload {
    LinkId link;
    OpenJob open;
    Range missing;  // Of the chunks that have been asked for.
    Payload unwritten;
    int silent_beats = 0;
  };

  void Open(LinkId link, const proto::Hello& hello);
  void SendBackToFirstJob(LinkId worker);
  void AskFrom(int64_t chunk);
  void Write();

  Outbox& out_;
  const Opener open_;
  RunStore& store_;
  std::map<LinkId, proto::Hello> peers_;
  std::optional<Upload> upload_;
  bool busy_ = false;  // A disk task runs.
  std::optional<absl::StatusOr<OpenJob>> job_;
};

}  // namespace tally
