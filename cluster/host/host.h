#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "cluster/host/thread_pool.h"
#include "common/protocol/machine.h"

// Runs machines on real threads and a real clock. Links are whatever the dialer makes them: calls
// within the process, or gRPC streams.
namespace tally {

// Carries a machine's messages to a peer. Never blocks.
class Connection {
 public:
  virtual ~Connection() = default;
  virtual void Send(Message message) = 0;
  // Calls `sent` once all that was sent has left, or has been dropped: at once, or later on another
  // thread.
  virtual void WhenSent(const std::function<void()>& sent) { sent(); }
  // Delivers what was sent, and then ends the link. Nothing is called afterwards.
  virtual void Close() = 0;
};

// That of a link which could not be dialled.
class NoConnection final : public Connection {
  void Send(Message /*message*/) override {}
  void Close() override {}
};

class Host;
class Runner;

// Carries a peer's messages to a machine. Any thread may call it.
struct Port {
  Runner* runner = nullptr;
  LinkId link;

  void Up() const;
  void Deliver(Message message) const;
  void Down(std::string reason) const;
  // Calls `resume` once the machine has room for another message, or has been disconnected: at
  // once, or later on another thread. A link that reads on only then cannot flood its machine.
  void WhenThereIsRoom(std::function<void()> resume) const;
};

// Gives one machine its events, one at a time, and carries out its actions. It has no thread: a
// thread that posts an event to an idle machine handles it there and then, which spares every
// step several hand-offs.
class Runner {
 public:
  using OnFinish = std::function<void(const absl::Status&)>;

  // While so much waits for the machine, it has no room.
  static constexpr size_t kRoomForEvents = 1024;
  static constexpr size_t kRoomForBytes = 16 << 20;

  Runner(Host& host, std::unique_ptr<Machine> machine, OnFinish on_finish)
      : host_(host), machine_(std::move(machine)), on_finish_(std::move(on_finish)) {}

  // Events posted before wait for this.
  void Start();
  void Post(Event event);
  // See Port.
  void WhenThereIsRoom(std::function<void()> resume);
  // Each new link brings events too. True if so many wait that it is better refused.
  bool IsSwamped();

  // Opens a link that a peer has dialled.
  Port Accept(std::shared_ptr<Connection> connection);
  // Opens a link from another machine of this process.
  std::shared_ptr<Connection> DialLocally(Port caller);

  // Ends all links, and refuses new ones.
  void Disconnect();
  // After that, and once no task runs: frees the machine.
  void Retire();

 private:
  struct Waiting {
    Event event;
    size_t bytes = 0;
  };

  bool HasRoom() const { return events_.size() < kRoomForEvents && bytes_ < kRoomForBytes; }
  void Drain(std::unique_lock<std::mutex> lock);
  bool IsStale(const Event& event);
  void Perform(Action action);
  std::shared_ptr<Connection> Find(LinkId link);
  std::shared_ptr<Connection> Remove(LinkId link);
  void Keep(LinkId link, std::shared_ptr<Connection> connection);

  Host& host_;
  std::unique_ptr<Machine> machine_;
  const OnFinish on_finish_;

  std::mutex mutex_;
  std::deque<Waiting> events_;
  size_t bytes_ = 0;                           // Of those.
  std::vector<std::function<void()>> paused_;  // Links that wait for room.
  bool started_ = false;
  bool busy_ = true;
  std::condition_variable idle_;
  bool disconnected_ = false;
  std::map<LinkId, std::shared_ptr<Connection>> connections_;  // Null once closed.
  LinkId last_accepted_;
};

class Host {
 public:
  struct Options {
    int compute_threads = 1;
    int loader_threads = 0;
    std::chrono::microseconds spin{};  // See ThreadPool.
    // Starts to connect, and reports to the port how that goes.
    std::function<std::shared_ptr<Connection>(const Peer&, Port)> dial;
    std::function<void(const std::string&)> log;
    // If set, it is told of each task as that ends, on its thread.
    std::function<void(const char* name, absl::Time begin, absl::Time end)> trace;
  };

  explicit Host(Options options);
  ~Host() { Stop(); }

  // The runner lives as long as the host.
  Runner& Add(std::unique_ptr<Machine> machine, Runner::OnFinish on_finish);

  // Waits for running tasks, starts no more, and closes all links. Ports stay safe to call.
  void Stop();
  // The same, and frees the machines, for a host that is kept only for the sake of its ports.
  void Retire();

 private:
  friend class Runner;

  // Monotonic.
  static absl::Time Now();
  ThreadPool& PoolFor(TaskKind kind);
  void WakeAt(absl::Time time, Runner& runner);
  void RingAlarms(const std::stop_token& stop);

  const Options options_;
  std::deque<Runner> runners_;

  ThreadPool compute_;
  ThreadPool loaders_;
  ThreadPool disk_{1};

  std::mutex alarms_mutex_;
  std::condition_variable_any alarms_changed_;
  std::multimap<absl::Time, Runner*> alarms_;
  std::jthread clock_;
};

}  // namespace tally
