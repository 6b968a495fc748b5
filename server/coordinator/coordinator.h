#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "common/protocol/machine.h"
#include "server/coordinator/registrar.h"
#include "server/coordinator/run.h"

namespace tally {

// The role of server 0 that runs the job, as a machine. It admits peers, answers clients, and tells
// them all how the job has ended; the job itself is its Run.
class Coordinator final : public Machine {
 public:
  struct Options {
    Run::Options run;
    absl::Duration patience = absl::InfiniteDuration();
    // How long it goes on telling latecomers that the job is over.
    absl::Duration linger;
  };

  // Resumes from the newest of `checkpoints`, if there is any. Keeps a reference to `store`.
  Coordinator(PreparedJob job, FoundCheckpoints checkpoints, Options options, RunStore& store)
      : job_({std::move(job), std::move(checkpoints)}), options_(options), store_(store) {}
  // Waits for an attached program to register the job.
  Coordinator(Registrar::Opener open, Options options, RunStore& store)
      : open_(std::move(open)), options_(options), store_(store) {}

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
  void Forget(LinkId link, const std::string& reason);
  void Begin(OpenJob job);
  void AdvanceRegistrar();
  void Stop(bool force);
  void RefuseToStop(const absl::Status& refusal);
  void Fail(const absl::Status& error);
  std::string WaitingFor() const;
  void CheckPatience();

  void SaveOutcome();
  void Announce();
  void AnswerClients();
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

  std::set<LinkId> peers_;  // Workers and shards.
  // When it gives up on being found. Once any other process has come, it waits for workers for
  // ever.
  absl::Time give_up_at_;
  absl::Time heartbeat_at_;

  bool interrupted_ = false;
  bool told_to_stop_ = false;
  std::set<LinkId> stop_clients_;

  std::optional<absl::Status> outcome_;
  std::optional<absl::Time> leave_at_;  // Once the outcome is announced.
};

}  // namespace tally
