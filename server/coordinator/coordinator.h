#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/protocol/machine.h"
#include "server/coordinator/deliveries.h"
#include "server/coordinator/registrar.h"
#include "server/coordinator/run.h"

namespace tally {

// The role of server 0 that runs the job, as a machine. It admits peers, answers clients, and tells
// them all how the job has ended; the job itself is its Run.
//
// An attached program may have several jobs in a row, its stages. Each is a Run of its own, on the
// same shards. Between two, the coordinator waits for a worker to register the next, or to say that
// there is none.
class Coordinator final : public Machine {
 public:
  struct Options {
    Run::Options run;
    absl::Duration patience = absl::InfiniteDuration();
    // How long it goes on telling latecomers that the job is over.
    absl::Duration linger;
    // How long it waits to hear whether a program has another job.
    absl::Duration stage_patience = absl::InfiniteDuration();
    // For the status: why the run's store cannot be reached, or nothing if it can.
    std::function<std::string()> store_trouble = [] { return ""; };
  };

  // Resumes from the newest of its checkpoints, if there is any.
  Coordinator(OpenJob job, Options options)
      : job_(std::move(job)), options_(std::move(options)), store_(*job_->store) {}
  // Waits for an attached program to register the job. Keeps a reference to `store`, which is that
  // of the first stage.
  Coordinator(Registrar::Opener open, Options options, RunStore& store)
      : open_(std::move(open)), options_(std::move(options)), store_(store) {}

 private:
  void OnStarted() override;
  void OnTick() override;
  void OnInterrupted() override;
  void OnLinkUp(LinkId /*link*/) override {}
  void OnLinkDown(LinkId link, const std::string& reason) override;
  absl::Status OnMessage(LinkId link, Message message) override;
  void OnBadMessage(LinkId link, const absl::Status& error) override;
  void Advance() override;

  absl::Status FromStranger(LinkId link, const proto::Header& header);
  absl::Status OnHello(LinkId link, const proto::Hello& hello);
  absl::Status Admit(LinkId link, const proto::Hello& hello);
  // Admits each of them anew, and refuses those that do not fit.
  void Readmit(const std::map<LinkId, proto::Hello>& peers);
  void Forget(LinkId link, const std::string& reason);
  void Begin(OpenJob job);
  void AdvanceRegistrar();
  void Stop(bool force);
  void RefuseToStop(const absl::Status& refusal);
  void Fail(const absl::Status& error);
  std::string WaitingFor() const;
  void CheckPatience();

  void SaveOutcome();
  void DeliverModel(bool to_all);
  void AwaitNextStage();
  void OnProgramEnded();
  void Announce();
  void AnswerClients();
  // The present one, or else that of the stage before. Null if there has been none.
  Run* latest() const;
  bool is_between_stages() const { return !run_ && !finished_.empty(); }
  absl::Time ExitTime() const;
  proto::JobStatus Status(bool with_curves = false) const;

  // It starts with one of these.
  std::optional<OpenJob> job_;
  Registrar::Opener open_;

  const Options options_;
  RunStore& store_;
  // It has one of these at a time.
  std::unique_ptr<Registrar> registrar_;
  std::unique_ptr<Run> run_;

  // Of the stages before. They may still have exports to send.
  std::vector<std::unique_ptr<Run>> finished_;
  Deliveries deliveries_{out()};

  std::set<LinkId> peers_;  // Workers and shards.
  // These go on to the next stage: the shards, and workers that are there already.
  std::map<LinkId, proto::Hello> shards_;
  std::map<LinkId, proto::Hello> ahead_;
  // When it gives up on being found. Once any other process has come, it waits for workers for
  // ever.
  absl::Time give_up_at_;
  absl::Time stage_done_at_;
  absl::Time heartbeat_at_;

  bool interrupted_ = false;
  bool told_to_stop_ = false;
  std::set<LinkId> stop_clients_;

  std::optional<absl::Status> outcome_;
  std::optional<absl::Time> leave_at_;  // Once the outcome is announced.
};

}  // namespace tally
