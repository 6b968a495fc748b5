#pragma once

#include <functional>
#include <iterator>
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "cluster/host/host.h"
#include "common/protocol/wire.h"
#include "grpcpp/grpcpp.h"
#include "proto/link.pb.h"

// What the two ends of a link over gRPC share.
namespace tally {

// Chunks are far smaller. This leaves room for the layout of a model with very many tensors.
inline constexpr int kMaxMessageBytes = 64 << 20;

// The metadata by which a call names the shard that it wants.
inline constexpr const char* kShardKey = "tally-shard";

// A silent peer is pinged this often, and is taken for dead after the timeout.
inline constexpr int kKeepaliveMs = 10'000;
inline constexpr int kKeepaliveTimeoutMs = 20'000;

// Makes a gRPC reactor a Connection: it queues frames, since gRPC takes one write at a time.
template <typename Reactor>
class FrameWriter : public Reactor, public Connection {
 public:
  void Send(Message message) override {
    std::unique_lock lock(mutex_);
    if (closed_) return;
    auto place = queue_.end();
    while (place != queue_.begin() && std::prev(place) != queue_.begin() &&
           Overtakes(message.header, std::prev(place)->header()))
      --place;
    proto::Frame& frame = *queue_.emplace(place);
    *frame.mutable_header() = std::move(message.header);
    frame.set_data(message.data);
    if (queue_.size() == 1) Continue(std::move(lock));
  }

  void WhenSent(const std::function<void()>& sent) override {
    std::unique_lock lock(mutex_);
    if (!queue_.empty()) return when_sent_.push_back(sent);
    lock.unlock();
    sent();
  }

  void Close() override {
    std::unique_lock lock(mutex_);
    if (!std::exchange(closed_, true) && queue_.empty()) Continue(std::move(lock));
  }

  void OnWriteDone(bool ok) override {
    std::unique_lock lock(mutex_);
    queue_.pop_front();
    if (!ok) {
      closed_ = true;
      queue_.clear();
    }
    std::vector<std::function<void()>> due;
    if (queue_.empty()) due.swap(when_sent_);
    Continue(std::move(lock));
    for (const auto& sent : due) sent();
  }

 protected:
  // Called once, after the last write.
  virtual void EndWrites() = 0;

  // Puts EndWrites off until as many calls of Unpin, since gRPC may drop the call soon after that.
  // False if it is too late.
  bool Pin() {
    const std::scoped_lock lock(mutex_);
    if (closed_ && queue_.empty() && pins_ == 0) return false;
    ++pins_;
    return true;
  }
  void Unpin() {
    std::unique_lock lock(mutex_);
    if (--pins_ == 0 && queue_.empty()) Continue(std::move(lock));
  }

 private:
  void Continue(std::unique_lock<std::mutex> lock) {
    const proto::Frame* next = queue_.empty() ? nullptr : &queue_.front();
    const bool ends = closed_ && pins_ == 0;
    lock.unlock();
    if (next != nullptr) {
      this->StartWrite(next);
    } else if (ends) {
      EndWrites();
    }
  }

  std::mutex mutex_;
  std::list<proto::Frame> queue_;  // The first is being written.
  std::vector<std::function<void()>> when_sent_;
  bool closed_ = false;
  int pins_ = 0;
};

// A two-way stream, whose frames go to a port. It reads no faster than the machine takes them, so
// gRPC's flow control holds the peer back.
template <typename Reactor>
class FrameStream : public FrameWriter<Reactor> {
 public:
  void OnReadDone(bool ok) override {
    if (!ok) return this->Close();
    Message message{std::move(*incoming_.mutable_header()), incoming_.data()};
    incoming_.Clear();
    port_.Deliver(std::move(message));
    if (!this->Pin()) return this->StartRead(&incoming_);  // It only runs dry.
    port_.WhenThereIsRoom([this] {
      this->StartRead(&incoming_);
      this->Unpin();
    });
  }

 protected:
  void ReadInto(Port port) {
    port_ = port;
    this->StartRead(&incoming_);
  }
  const Port& port() const { return port_; }

 private:
  Port port_;
  proto::Frame incoming_;
};

}  // namespace tally
