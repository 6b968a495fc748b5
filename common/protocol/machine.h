#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "common/base/ids.h"
#include "common/numbers/floats.h"
#include "proto/link.pb.h"

namespace tally {

struct Message {
  proto::Header header;
  Payload data;
};

// The far end of a link that a machine dials.
struct Peer {
  enum class Role : uint8_t { kCoordinator, kShard };
  // The address of a machine beside the caller. Such a link never breaks.
  static constexpr const char* kThisProcess = "this process";

  Role role;
  std::string address;
  int shard = 0;  // A node may hold several at one address.
};

// A task does the slow work that a machine must not, on any thread, touching nothing that the
// machine may touch meanwhile. It returns what the machine is to do with the result.
using Continuation = absl::AnyInvocable<void() &&>;
using Task = absl::AnyInvocable<Continuation() &&>;

enum class TaskKind : uint8_t {
  kCompute,  // Occupies a core.
  kLoad,     // Reads examples, and may wait for a disk.
  kDisk,     // Reads or writes the files of a run. These run one at a time, in order.
};

struct TaskLabel {
  TaskKind kind;
  const char* name;  // For a trace. A literal.
};

// What happens to a machine. Started comes first. A link ends with one LinkDown, even if it never
// came up, and its id is not used again.
struct Started {};
struct Tick {};
struct Interrupted {};  // The process has been told to exit.
struct LinkUp {
  LinkId link;
};
struct LinkDown {
  LinkId link;
  std::string reason;
};
struct Received {
  LinkId link;
  Message message;
};
struct TaskDone {
  Continuation continuation;
};
using Event = std::variant<Started, Tick, Interrupted, LinkUp, LinkDown, Received, TaskDone>;

// What a machine asks of its host. A message for a link that is down is dropped. Close and Finish
// first deliver what was sent.
struct Dial {
  LinkId link;
  Peer peer;
};
struct Send {
  LinkId link;
  Message message;
};
struct WhenSent {
  LinkId link;
  std::function<void()> continuation;  // Comes back as TaskDone.
};
struct Close {
  LinkId link;
};
struct StartTask {
  TaskKind kind;
  const char* name;
  Task task;
};
struct WakeAt {
  absl::Time time;
};
struct Log {
  std::string line;
};
struct Finish {
  absl::Status status;
};
using Action = std::variant<Dial, Send, WhenSent, Close, StartTask, WakeAt, Log, Finish>;

// Collects the actions with which a machine, and its parts, answer one event.
class Outbox {
 public:
  absl::Time now() const { return now_; }

  LinkId Dial(Peer peer);
  // Returns the message's header, to be filled in before the next call.
  proto::Header& Send(LinkId link, Payload data = {});
  // Sends End with `status`.
  void SendEnd(LinkId link, const absl::Status& status);
  // Calls `then`, in the machine's own turn, once all that was sent on the link has left, or has
  // been dropped. A machine that sends much waits for this, so that nothing piles up.
  void WhenSent(LinkId link, std::function<void()> then);
  void Close(LinkId link);
  void WakeAt(absl::Time time);
  void Log(std::string line);
  void Finish(absl::Status status);

  // Runs `work` as a task, and later hands its result to `done` in the machine's own turn.
  template <typename Work, typename Done>
  void Start(TaskLabel label, Work work, Done done) {
    actions_.emplace_back(
        StartTask{label.kind, label.name,
                  [work = std::move(work), done = std::move(done)]() mutable -> Continuation {
                    return [result = std::move(work)(), done = std::move(done)]() mutable {
                      std::move(done)(std::move(result));
                    };
                  }});
  }

 private:
  friend class Machine;

  absl::Time now_;
  std::vector<Action> actions_;
  int64_t dialled_ = 0;
  bool finished_ = false;
};

// Coordinator, shard and worker are machines. They have no thread, clock, socket or file: the same
// events at the same times give the same actions. A host delivers the events, one at a time, and
// carries out the actions. It numbers the links that it accepts from 1; dialled ones are negative.
class Machine {
 public:
  Machine() = default;
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  virtual ~Machine() = default;

  // After Finish, does nothing.
  std::vector<Action> Handle(Event event, absl::Time now);

 protected:
  Outbox& out() { return out_; }
  absl::Time now() const { return out_.now(); }

 private:
  virtual void OnStarted() = 0;
  virtual void OnTick() = 0;
  virtual void OnInterrupted() { out_.Finish(absl::CancelledError("interrupted")); }
  virtual void OnLinkUp(LinkId link) = 0;
  virtual void OnLinkDown(LinkId link, const std::string& reason) = 0;
  // On an error, OnBadMessage follows.
  virtual absl::Status OnMessage(LinkId link, Message message) = 0;
  virtual void OnBadMessage(LinkId link, const absl::Status& error) = 0;
  // Follows every event: starts whatever has become possible.
  virtual void Advance() = 0;

  Outbox out_;
};

}  // namespace tally
