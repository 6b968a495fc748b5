#include "cluster/launch/process.h"

#include <utility>

#include "cluster/launch/interrupts.h"

namespace tally {
namespace {

constexpr absl::Duration kPollEvery = absl::Milliseconds(50);
constexpr int kPollsPerProgress = 4;
constexpr int kPollsPerCurves = 5 * kPollsPerProgress;

class StatusWatcher final : public Connection {
 public:
  explicit StatusWatcher(Reporter& reporter) : reporter_(reporter) {}
  void Send(Message message) override { reporter_.Progress(message.header.status()); }
  void Close() override {}

 private:
  Reporter& reporter_;
};

}  // namespace

Process::Process(Host::Options options, Network network, Reporter& reporter)
    : reporter_(reporter),
      resolve_(std::move(network.resolve)),
      node_(network.node),
      host_(std::make_shared<Host>(Connect(std::move(options)))),
      server_(std::move(network.server)),
      dialer_(GrpcDialer::Create(std::move(network.credentials))) {}

void Process::AddCoordinator(std::unique_ptr<Machine> machine) {
  coordinator_ =
      &host_->Add(std::move(machine), [this](const absl::Status& status) { Finish(status); });
}

void Process::AddShard(std::unique_ptr<Machine> machine) {
  shard_ = &host_->Add(std::move(machine), [this](const absl::Status& status) {
    // Beside a worker, the shard is the only one, and nothing would start it again.
    if (coordinator_ == nullptr || (worker_ != nullptr && !status.ok())) Finish(status);
  });
}

void Process::AddWorker(std::unique_ptr<Machine> machine) {
  worker_ = &host_->Add(std::move(machine), [this](const absl::Status& status) {
    if (coordinator_ == nullptr || !status.ok()) Finish(status);
  });
}

absl::Status Process::Run() {
  CatchInterrupts();
  const bool is_closed = worker_ != nullptr;
  if (server_) {
    server_->Serve(
        {coordinator_, is_closed ? nullptr : coordinator_, is_closed ? nullptr : shard_});
  }
  if (node_ != nullptr) node_->Attach(host_, coordinator_, shard_);
  Runner* to_interrupt = nullptr;
  for (Runner* runner : {coordinator_, shard_, worker_}) {
    if (runner != nullptr) runner->Start();
    if (to_interrupt == nullptr) to_interrupt = runner;
  }
  for (int64_t poll = 1; !finished_.WaitForNotificationWithTimeout(kPollEvery); ++poll) {
    if (const auto ending = node_ != nullptr ? node_->Ending() : std::nullopt) Finish(*ending);
    if (to_interrupt != nullptr &&
        (node_ != nullptr ? node_->IsInterrupted() : CaughtInterrupt().has_value())) {
      std::exchange(to_interrupt, nullptr)->Post(Interrupted{});
    }
    if (coordinator_ != nullptr && poll % kPollsPerProgress == 0) {
      Message request;
      request.header.mutable_status_request()->set_curves(
          reporter_.wants_curves() && poll % kPollsPerCurves == kPollsPerProgress);
      coordinator_->Accept(std::make_shared<StatusWatcher>(reporter_)).Deliver(std::move(request));
    }
  }
  return outcome_;
}

Host::Options Process::Connect(Host::Options options) {
  options.log = [this](const std::string& line) { reporter_.Log(line); };
  if (Trace* trace = reporter_.trace()) options.trace = std::bind_front(&Trace::Add, trace);
  options.dial = [this](const Peer& peer, Port port) {
    if (peer.address != Peer::kThisProcess) {
      if (node_ != nullptr) return node_->Dial(peer, port, *dialer_);
      return dialer_->Dial({peer.role, resolve_(peer.address), peer.shard}, port);
    }
    return (peer.role == Peer::Role::kCoordinator ? coordinator_ : shard_)->DialLocally(port);
  };
  return options;
}

void Process::Finish(const absl::Status& status) {
  std::call_once(finish_once_, [&] {
    outcome_ = status;
    finished_.Notify();
  });
}

}  // namespace tally
