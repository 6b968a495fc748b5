#include "cluster/host/host.h"

#include <algorithm>
#include <utility>

#include "absl/functional/overload.h"

namespace tally {
namespace {

class LocalConnection final : public Connection {
 public:
  explicit LocalConnection(Port peer) : peer_(peer) {}
  void Send(Message message) override { peer_.Deliver(std::move(message)); }
  void WhenSent(const std::function<void()>& sent) override { peer_.WhenThereIsRoom(sent); }
  void Close() override { peer_.Down("closed"); }

 private:
  Port peer_;
};

}  // namespace

void Port::Up() const { runner->Post(LinkUp{link}); }
void Port::Deliver(Message message) const { runner->Post(Received{link, std::move(message)}); }
void Port::Down(std::string reason) const { runner->Post(LinkDown{link, std::move(reason)}); }
void Port::WhenThereIsRoom(std::function<void()> resume) const {
  runner->WhenThereIsRoom(std::move(resume));
}

void Runner::Start() {
  std::unique_lock lock(mutex_);
  started_ = true;
  events_.push_front({Started{}});
  Drain(std::move(lock));
}

void Runner::Post(Event event) {
  const auto* received = std::get_if<Received>(&event);
  const size_t bytes =
      received == nullptr ? 0
                          : received->message.header.ByteSizeLong() + received->message.data.size();
  std::unique_lock lock(mutex_);
  if (disconnected_) return;
  events_.push_back({std::move(event), bytes});
  bytes_ += bytes;
  if (!std::exchange(busy_, true)) Drain(std::move(lock));
}

void Runner::WhenThereIsRoom(std::function<void()> resume) {
  std::unique_lock lock(mutex_);
  if (!disconnected_ && !HasRoom()) return paused_.push_back(std::move(resume));
  lock.unlock();
  resume();
}

bool Runner::IsSwamped() {
  const std::scoped_lock lock(mutex_);
  return events_.size() >= 64 * kRoomForEvents;
}

void Runner::Drain(std::unique_lock<std::mutex> lock) {
  while (!events_.empty() && !disconnected_) {
    auto [event, bytes] = std::move(events_.front());
    events_.pop_front();
    bytes_ -= bytes;
    const bool is_stale = IsStale(event);
    std::vector<std::function<void()>> resumed;
    if (HasRoom()) resumed.swap(paused_);
    lock.unlock();
    for (const auto& resume : resumed) resume();
    if (!is_stale) {
      for (Action& action : machine_->Handle(std::move(event), Host::Now()))
        Perform(std::move(action));
    }
    lock.lock();
  }
  busy_ = false;
  if (disconnected_) idle_.notify_all();
}

// A machine hears nothing more from a link that it has closed, but for one LinkDown.
bool Runner::IsStale(const Event& event) {
  if (const auto* down = std::get_if<LinkDown>(&event)) return connections_.erase(down->link) == 0;
  if (const auto* up = std::get_if<LinkUp>(&event)) return !connections_.contains(up->link);
  const auto* received = std::get_if<Received>(&event);
  if (received == nullptr) return false;
  const auto found = connections_.find(received->link);
  return found == connections_.end() || found->second == nullptr;
}

void Runner::Perform(Action action) {
  std::visit(absl::Overload{
                 [&](const Dial& dial) {
                   Keep(dial.link, host_.options_.dial(dial.peer, {this, dial.link}));
                 },
                 [&](Send& send) {
                   if (const auto connection = Find(send.link)) {
                     connection->Send(std::move(send.message));
                   }
                 },
                 [&](WhenSent& when) {
                   const auto sent = [this, then = std::move(when.continuation)] {
                     Post(TaskDone{then});
                   };
                   const auto connection = Find(when.link);
                   connection ? connection->WhenSent(sent) : sent();
                 },
                 [&](Close close) {
                   if (const auto connection = Remove(close.link)) connection->Close();
                   Post(LinkDown{close.link, "closed"});
                 },
                 [&](StartTask& start) {
                   host_.PoolFor(start.kind)
                       .Run([this, name = start.name, task = std::move(start.task)]() mutable {
                         const auto& trace = host_.options_.trace;
                         const absl::Time begin = trace ? Host::Now() : absl::Time();
                         // What the task held is free again before the machine starts the next.
                         Continuation continuation = std::exchange(task, nullptr)();
                         if (trace) trace(name, begin, Host::Now());
                         Post(TaskDone{std::move(continuation)});
                       });
                 },
                 [&](WakeAt wake) { host_.WakeAt(wake.time, *this); },
                 [&](const Log& log) { host_.options_.log(log.line); },
                 [&](const Finish& finish) {
                   Disconnect();
                   on_finish_(finish.status);
                 },
             },
             action);
}

Port Runner::Accept(std::shared_ptr<Connection> connection) {
  std::unique_lock lock(mutex_);
  const LinkId link = last_accepted_ = last_accepted_ + 1;
  lock.unlock();
  Keep(link, std::move(connection));
  return {this, link};
}

std::shared_ptr<Connection> Runner::DialLocally(Port caller) {
  caller.Up();
  return std::make_shared<LocalConnection>(Accept(std::make_shared<LocalConnection>(caller)));
}

void Runner::Disconnect() {
  std::unique_lock lock(mutex_);
  disconnected_ = true;
  const auto connections = std::exchange(connections_, {});
  const auto resumed = std::exchange(paused_, {});
  lock.unlock();
  for (const auto& resume : resumed) resume();
  for (const auto& [link, connection] : connections) {
    if (connection) connection->Close();
  }
}

void Runner::Retire() {
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [&] { return !busy_ || !started_; });
  auto events = std::exchange(events_, {});
  lock.unlock();
  events.clear();
  machine_.reset();
}

std::shared_ptr<Connection> Runner::Find(LinkId link) {
  const std::scoped_lock lock(mutex_);
  const auto found = connections_.find(link);
  return found == connections_.end() ? nullptr : found->second;
}

std::shared_ptr<Connection> Runner::Remove(LinkId link) {
  const std::scoped_lock lock(mutex_);
  const auto found = connections_.find(link);
  return found == connections_.end() ? nullptr : std::exchange(found->second, nullptr);
}

void Runner::Keep(LinkId link, std::shared_ptr<Connection> connection) {
  std::unique_lock lock(mutex_);
  if (disconnected_) {
    lock.unlock();
    connection->Close();
  } else {
    connections_[link] = std::move(connection);
  }
}

Host::Host(Options options)
    : options_(std::move(options)),
      compute_(options_.compute_threads, options_.spin),
      loaders_(options_.loader_threads),
      clock_([this](const std::stop_token& stop) { RingAlarms(stop); }) {}

Runner& Host::Add(std::unique_ptr<Machine> machine, Runner::OnFinish on_finish) {
  return runners_.emplace_back(*this, std::move(machine), std::move(on_finish));
}

void Host::Stop() {
  for (Runner& runner : runners_) runner.Disconnect();
  for (ThreadPool* pool : {&compute_, &loaders_, &disk_}) pool->Stop();
  clock_ = {};
}

void Host::Retire() {
  Stop();
  for (Runner& runner : runners_) runner.Retire();
}

absl::Time Host::Now() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

ThreadPool& Host::PoolFor(TaskKind kind) {
  if (kind == TaskKind::kCompute) return compute_;
  return kind == TaskKind::kLoad ? loaders_ : disk_;
}

void Host::WakeAt(absl::Time time, Runner& runner) {
  if (time == absl::InfiniteFuture()) return;
  const std::scoped_lock lock(alarms_mutex_);
  alarms_.emplace(time, &runner);
  alarms_changed_.notify_one();
}

void Host::RingAlarms(const std::stop_token& stop) {
  std::unique_lock lock(alarms_mutex_);
  while (!stop.stop_requested()) {
    const absl::Duration wait = alarms_.empty() ? absl::Hours(1) : alarms_.begin()->first - Now();
    if (wait > absl::ZeroDuration()) {
      const size_t known = alarms_.size();
      alarms_changed_.wait_for(lock, stop,
                               absl::ToChronoNanoseconds(std::min(wait, absl::Hours(1))),
                               [&] { return alarms_.size() != known; });
      continue;
    }
    Runner* runner = alarms_.extract(alarms_.begin()).mapped();
    lock.unlock();
    runner->Post(Tick{});
    lock.lock();
  }
}

}  // namespace tally
