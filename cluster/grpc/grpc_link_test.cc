#include "cluster/grpc/grpc_link.h"

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::ElementsAre;

struct FakeReactor {
  virtual ~FakeReactor() = default;
  virtual void OnWriteDone(bool ok) = 0;
  void StartWrite(const proto::Frame* frame) { written.emplace_back(frame->data()); }
  std::vector<std::string> written;

  virtual void OnReadDone(bool /*ok*/) {}
  void StartRead(proto::Frame* frame) { reading = frame; }
  proto::Frame* reading = nullptr;
};

class Writer final : public FrameWriter<FakeReactor> {
 public:
  void Push(int64_t step, int64_t chunk) {
    Message message{.data = Payload(absl::StrCat(step, ".", chunk))};
    message.header.mutable_push()->set_step(step);
    message.header.mutable_push()->set_chunk(chunk);
    Send(std::move(message));
  }
  const std::vector<std::string>& Drain() {
    for (size_t done = 0; done < written.size(); ++done) OnWriteDone(true);
    return written;
  }

 private:
  void EndWrites() override {}
};

TEST(FrameWriter, AnEarlyChunkOvertakesTheLateOnesThatStillWait) {
  Writer writer;
  for (const int64_t chunk : {5, 6, 3, 4, 0}) writer.Push(1, chunk);
  EXPECT_THAT(writer.Drain(), ElementsAre("1.5", "1.0", "1.3", "1.4", "1.6"));
}

TEST(FrameWriter, NothingOvertakesAnotherStepOrKindOfMessage) {
  Writer writer;
  for (const int64_t chunk : {5, 6}) writer.Push(1, chunk);
  writer.Push(2, 4);
  writer.Send({.data = Payload("other")});
  writer.Push(2, 0);
  EXPECT_THAT(writer.Drain(), ElementsAre("1.5", "1.6", "2.4", "other", "2.0"));
}

TEST(FrameWriter, SaysWhenAllThatWasSentHasLeftOrIsLost) {
  Writer writer;
  int calls = 0;
  const auto count = [&] { ++calls; };
  writer.WhenSent(count);
  EXPECT_EQ(calls, 1);

  for (const int64_t chunk : {0, 1}) writer.Push(1, chunk);
  writer.WhenSent(count);
  writer.OnWriteDone(true);
  EXPECT_EQ(calls, 1);
  writer.OnWriteDone(true);
  EXPECT_EQ(calls, 2);

  for (const int64_t chunk : {2, 3}) writer.Push(1, chunk);
  writer.WhenSent(count);
  writer.OnWriteDone(false);
  EXPECT_EQ(calls, 3);
}

class Counter final : public Machine {
 public:
  explicit Counter(size_t& messages) : messages_(messages) {}

 private:
  void OnStarted() override {}
  void OnTick() override {}
  void OnLinkUp(LinkId /*link*/) override {}
  void OnLinkDown(LinkId /*link*/, const std::string& /*reason*/) override {}
  absl::Status OnMessage(LinkId /*link*/, Message /*message*/) override {
    ++messages_;
    return absl::OkStatus();
  }
  void OnBadMessage(LinkId /*link*/, const absl::Status& /*error*/) override {}
  void Advance() override {}

  size_t& messages_;
};

class Stream final : public FrameStream<FakeReactor> {
 public:
  using FrameStream::ReadInto;

  // Plays a peer that sends as fast as it is let. Returns how many frames were taken.
  size_t Flood(size_t bytes, size_t most) {
    size_t frames = 0;
    for (; reading != nullptr && frames < most; ++frames) {
      std::exchange(reading, nullptr)->set_data(std::string(bytes, 'x'));
      OnReadDone(true);
    }
    return frames;
  }
  int ends = 0;

 private:
  void EndWrites() override { ++ends; }
};

// The machine is busy until it is started.
struct BusyMachine : ::testing::Test {
  BusyMachine() { stream->ReadInto(runner.Accept(stream)); }

  size_t handled = 0;
  std::shared_ptr<Stream> stream = std::make_shared<Stream>();
  Host host{{}};
  Runner& runner = host.Add(std::make_unique<Counter>(handled), nullptr);
};

TEST_F(BusyMachine, ItsLinkStopsReadingManyFramesAndLosesNone) {
  EXPECT_EQ(stream->Flood(1, 5000), Runner::kRoomForEvents);
  runner.Start();
  EXPECT_EQ(stream->Flood(1, 5000), 5000);
  EXPECT_EQ(handled, Runner::kRoomForEvents + 5000);
}

TEST_F(BusyMachine, ItsLinkStopsReadingLargeFrames) {
  EXPECT_EQ(stream->Flood(1 << 20, 100), Runner::kRoomForBytes >> 20);
}

TEST_F(BusyMachine, ALinkThatWaitsForRoomEndsOnlyOnceItHasReadOn) {
  stream->Flood(1, 5000);
  stream->Close();
  EXPECT_EQ(stream->ends, 0);
  runner.Disconnect();
  EXPECT_NE(stream->reading, nullptr);
  EXPECT_EQ(stream->ends, 1);
  stream->Flood(1, 1);
  EXPECT_EQ(stream->ends, 1);
}

}  // namespace
}  // namespace tally
