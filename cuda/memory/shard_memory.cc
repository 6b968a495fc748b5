#include "cuda/memory/shard_memory.h"

#include <algorithm>
#include <array>
#include <deque>
#include <set>
#include <utility>
#include <vector>

#include "common/base/errors.h"
#include "cuda/pool.h"
#include "server/optimizer/whole_rules.h"

namespace tally::cuda {
namespace {

// What one GPU needs to update or measure its chunks of one part.
struct Owner {
  Owner(const Gpu& gpu, int rank, int64_t segments)
      : rank(rank),
        updates(gpu, segments),
        not_finite(gpu.AllocatePinned<uint8_t>(segments)),
        to_measure(gpu, segments),
        squares(gpu, segments),
        done(gpu) {}

  int rank;
  Mirrored<UpdateSegments::Entry> updates;
  Owned<uint8_t*> not_finite;
  Mirrored<SumSquares::Entry> to_measure;
  Mirrored<double> squares;
  Event done;

  // Of the call in progress.
  int segments = 0;
  int blocks = 0;
};

// The nodes that one call reads, on their way to the chunks' owners.
struct Arrivals {
  std::set<const DeviceArray*> sources;
  Transfers transfers;
};

int64_t LongestChunk(const Layout& layout) {
  int64_t longest = 0;
  for (const ChunkId id : layout.AllChunks())
    longest = std::max(longest, layout.chunk(id).range.size());
  return longest;
}

class GpuMemory final : public ShardMemory {
 public:
  GpuMemory(std::shared_ptr<GpuGroup> group, const Options& options)
      : group_(std::move(group)),
        layout_(options.layout),
        version_size_(options.version_size),
        rounds_(options.rounds_sums),
        all_ranks_(group_->RanksOf(0, 1)),
        owners_(layout_.num_parts()),
        chunks_(layout_.num_chunks()),
        bounce_(group_->gpu(0).AllocatePinned<float>(LongestChunk(layout_))) {
    for (int part = 0; part < layout_.num_parts(); ++part) DealOut(part);
    if (group_->size() <= layout_.num_parts()) return;
    for (auto& inbox : inboxes_)
      inbox = std::make_unique<DeviceArray>(group_, all_ranks_, layout_.size());
  }

  bool takes_whole_parts() const override { return true; }
  size_t NodeBytes(int64_t floats) const override { return FloatBytes(floats); }

  Floats NewVersion() override {
    return DeviceArray::Handle(versions_.Acquire(group_, all_ranks_, version_size_));
  }

  void Write(const Payload& weights, float* to) override { Copy(weights, to, all_ranks_); }

  Payload CopyOf(ChunkId chunk, const Payload& weights) override {
    Floats copy = DeviceArray::Handle(
        chunks_[chunk.value()].everywhere.Acquire(group_, all_ranks_, SizeOf(chunk)));
    Write(weights, copy.get());
    return Share(std::move(copy), 0, SizeOf(chunk));
  }

  // With `wire: bf16`, a lane rounds them as it reads them. It reads on its own GPU, and averaged
  // weights lie on their owner's alone.
  Payload Served(ChunkId chunk, const Payload& weights) override {
    if (weights.empty() || !group_->status().ok()) return weights;
    const Location from = group_->Find(weights);
    const auto has_them = [&](int rank) { return from.array->on(rank) != nullptr; };
    if (from.array == nullptr || std::ranges::all_of(all_ranks_, has_them)) return weights;
    return CopyOf(chunk, Share(Download(chunk, from), 0, SizeOf(chunk)));
  }

  absl::StatusOr<ChunkState> Import(ChunkState state) override {
    if (!state.best.empty()) state.best = CopyOf(state.id, state.best);
    for (Payload& version : state.past) version = CopyOf(state.id, version);
    for (Floats& moment : state.optimizer.moments) moment = NewMoment(state.id, moment);
    RETURN_IF_ERROR(group_->status());
    return state;
  }

  absl::StatusOr<ChunkState> Export(ChunkState state) override {
    const auto bring = [&](Payload& weights) {
      if (!weights.empty())
        weights = Share(Download(state.id, group_->Find(weights)), 0, SizeOf(state.id));
    };
    bring(state.weights);
    bring(state.best);
    std::ranges::for_each(state.past, bring);
    for (Floats& moment : state.optimizer.moments)
      moment = Download(state.id, group_->Find(moment.get()));
    RETURN_IF_ERROR(group_->status());
    return state;
  }

  absl::StatusOr<Payload> Add(ChunkId chunk, const Payload& left, const Payload& right) override {
    Floats sum = OnOwner(chunk);
    RETURN_IF_ERROR(group_->status());
    Arrivals arrivals;
    const RootSum nodes = Fetch({chunk, {left, right}}, arrivals);
    absl::ReleasableMutexLock lock(group_->mutex());
    Receive(arrivals);
    Stream& stream = StreamOf(OwnerOf(chunk));
    stream.Launch(SumNodes{SizeOf(chunk), nodes.left, nodes.right, rounds_, sum.get()});
    lock.Release();
    stream.Synchronize();
    RETURN_IF_ERROR(group_->status());
    return Share(std::move(sum), 0, SizeOf(chunk));
  }

  absl::StatusOr<std::vector<double>> Measure(absl::Span<const Root> roots) override {
    RETURN_IF_ERROR(group_->status());
    std::deque<Owner>& owners = Begin(roots[0].chunk);
    Arrivals arrivals;
    std::vector<const double*> results;
    for (const Root& root : roots) {
      Owner& owner = OwnerOf(root.chunk);
      const RootSum sum = Fetch(root, arrivals);
      results.push_back(owner.squares.host.get() + owner.segments);
      for (const auto& [tensor, range] : layout_.chunk(root.chunk).segments) {
        owner.to_measure.host.get()[owner.segments++] = {sum.From(range.lo), range.size()};
      }
    }
    RETURN_IF_ERROR(Run(owners, arrivals, {}, [&](const Owner& owner, Stream& stream) {
      owner.to_measure.Upload(stream, owner.segments);
      stream.Launch(SumSquares{owner.segments, owner.to_measure.device.get(), rounds_,
                               owner.squares.device.get()});
      owner.squares.Download(stream, owner.segments);
    }));
    std::vector<double> squares;
    squares.reserve(roots.size());
    for (size_t i = 0; i < roots.size(); ++i) {
      squares.push_back(roots[i].optimizer->Measure(
          roots[i].totals, [&](size_t segment) { return results[i][segment]; }));
    }
    return squares;
  }

  absl::StatusOr<std::vector<Updated>> Apply(absl::Span<const Update> updates) override {
    RETURN_IF_ERROR(group_->status());
    std::deque<Owner>& owners = Begin(updates[0].root.chunk);
    Arrivals arrivals;
    Transfers departures;
    std::vector<const uint8_t*> results;
    for (const auto& [root, factors, weights, new_weights] : updates) {
      Owner& owner = OwnerOf(root.chunk);
      const Location to = group_->Find(new_weights.get());
      results.push_back(owner.not_finite.get() + owner.segments);
      const auto new_moment = [&](const Floats& from) { return NewMoment(root.chunk, from); };
      for (const SegmentUpdate& update :
           root.optimizer->Plan(Fetch(root, arrivals), group_->Find(weights.get()).on(owner.rank),
                                to.on(owner.rank), factors, new_moment)) {
        owner.not_finite.get()[owner.segments] = 0;
        owner.updates.host.get()[owner.segments++] = {owner.blocks, update};
        owner.blocks += BlocksFor(update.size, Table<UpdateSegments::Entry>::kPerBlock);
      }
      for (const Owner& other : owners) {
        if (&other != &owner)
          departures.Add(
              {owner.rank, to.on(owner.rank), other.rank, to.on(other.rank), SizeOf(root.chunk)});
      }
    }
    RETURN_IF_ERROR(RunWholeRules(owners, arrivals));
    RETURN_IF_ERROR(Run(owners, arrivals, departures, [&](const Owner& owner, Stream& stream) {
      owner.updates.Upload(stream, owner.segments);
      stream.Launch(UpdateSegments{{owner.updates.device.get(), owner.segments, owner.blocks},
                                   rounds_,
                                   owner.not_finite.get()});
    }));
    std::vector<Updated> updated;
    for (size_t i = 0; i < updates.size(); ++i) {
      const Root& root = updates[i].root;
      const absl::Span<const uint8_t> failed(results[i], layout_.chunk(root.chunk).segments.size());
      const auto* first = std::ranges::find(failed, 1);
      updated.push_back({first == failed.end() ? absl::OkStatus()
                                               : root.optimizer->NotFinite(first - failed.begin()),
                         Share(updates[i].new_weights, 0, SizeOf(root.chunk))});
    }
    return updated;
  }

 private:
  struct Chunk {
    Owner* owner = nullptr;
    // Arrays of its size. Freeing one would wait for the whole GPU.
    Pool<DeviceArray> on_owner;
    Pool<DeviceArray> everywhere;
  };

  void DealOut(int part) {
    const auto [tensors, chunks] = layout_.parts()[part];
    for (const int rank : group_->RanksOf(part, layout_.num_parts())) {
      owners_[part].emplace_back(group_->gpu(rank), rank, tensors.size() + chunks.size());
    }
    for (int64_t i = 0; i < chunks.size(); ++i) {
      chunks_[chunks.lo + i].owner = &owners_[part][i * owners_[part].size() / chunks.size()];
    }
  }

  int64_t SizeOf(ChunkId chunk) const { return layout_.chunk(chunk).range.size(); }
  Owner& OwnerOf(ChunkId chunk) const { return *chunks_[chunk.value()].owner; }
  Stream& StreamOf(const Owner& owner) const { return group_->exchange().stream(owner.rank); }

  Floats OnOwner(ChunkId chunk) {
    return DeviceArray::Handle(chunks_[chunk.value()].on_owner.Acquire(
        group_, std::vector{OwnerOf(chunk).rank}, SizeOf(chunk)));
  }

  Floats NewMoment(ChunkId chunk, const Floats& from) {
    Floats moment = OnOwner(chunk);
    const int rank = OwnerOf(chunk).rank;
    if (from) {
      Copy(Share(from, 0, SizeOf(chunk)), moment.get(), {rank});
    } else {
      group_->copies(rank).Zero(moment.get(), FloatBytes(SizeOf(chunk)));
      group_->copies(rank).Synchronize();
    }
    return moment;
  }

  // A chunk, from the host or from an array that is on those ranks too.
  void Copy(const Payload& chunk, float* to, absl::Span<const int> ranks) {
    if (!group_->status().ok()) return;
    const Location from = group_->Find(chunk);
    const absl::MutexLockMaybe lock(from.array == nullptr ? &bounce_mutex_ : nullptr);
    if (from.array == nullptr) CopyFloats(chunk, bounce_.get());
    for (const int rank : ranks) {
      group_->copies(rank).Copy<float>(from.array == nullptr ? bounce_.get() : from.on(rank),
                                       group_->Find(to).on(rank),
                                       static_cast<int64_t>(chunk.size() / sizeof(float)));
      group_->copies(rank).Synchronize();
    }
  }

  Floats Download(ChunkId chunk, Location from) {
    if (!group_->status().ok()) return AllocateFloats(SizeOf(chunk));
    const int rank = OwnerOf(chunk).rank;
    return Download(rank, from.on(rank), SizeOf(chunk));
  }

  // These two use a stream that no step's work is queued on.
  Floats Download(int rank, const float* from, int64_t size) {
    Floats floats = AllocateFloats(size);
    const absl::MutexLock lock(bounce_mutex_);
    group_->copies(rank).Copy(from, bounce_.get(), size);
    group_->copies(rank).Synchronize();
    std::copy_n(bounce_.get(), size, floats.get());
    return floats;
  }

  void Upload(int rank, const float* from, int64_t size, float* to) {
    const absl::MutexLock lock(bounce_mutex_);
    std::copy_n(from, size, bounce_.get());
    group_->copies(rank).Copy<float>(bounce_.get(), to, size);
    group_->copies(rank).Synchronize();
  }

  // Has the host run the planned updates that are whole, if any. Their nodes have arrived then.
  absl::Status RunWholeRules(const std::deque<Owner>& owners, Arrivals& arrivals) {
    bool have_arrived = false;
    for (const Owner& owner : owners) {
      for (int segment = 0; segment < owner.segments; ++segment) {
        const SegmentUpdate& update = owner.updates.host.get()[segment].update;
        if (!update.is_whole()) continue;
        if (!std::exchange(have_arrived, true))
          RETURN_IF_ERROR(
              Run(owners, std::exchange(arrivals, {}), {}, [](const Owner&, Stream&) {}));
        if (!RunThroughHost(owner.rank, update)) owner.not_finite.get()[segment] = 1;
      }
    }
    return group_->status();
  }

  bool RunThroughHost(int rank, const SegmentUpdate& update) {
    const auto bring = [&](const float* from) {
      return from == nullptr ? nullptr : Download(rank, from, update.size);
    };
    const Floats sum = bring(update.sum.left);
    const Floats right = bring(update.sum.right);
    for (int64_t i = 0; i < update.size; ++i) sum[i] = RootAt({sum.get(), right.get()}, i, rounds_);
    const Floats weights = bring(update.weights);
    const Floats moment = bring(update.moments[0]);
    const Floats new_weights = AllocateFloats(update.size);

    SegmentUpdate on_host = update;
    on_host.sum = {sum.get(), nullptr};
    on_host.weights = weights.get();
    on_host.new_weights = new_weights.get();
    on_host.moments = {moment.get()};
    const bool finite = RunWholeRule(on_host);
    Upload(rank, new_weights.get(), update.size, update.new_weights);
    Upload(rank, moment.get(), update.size, update.moments[0]);
    return finite;
  }

  std::deque<Owner>& Begin(ChunkId chunk) {
    std::deque<Owner>& owners = owners_[layout_.chunk(chunk).part];
    for (Owner& owner : owners) owner.segments = owner.blocks = 0;
    return owners;
  }

  // Says where the chunk's owner will find its nodes.
  RootSum Fetch(const Root& root, Arrivals& arrivals) const {
    const int rank = OwnerOf(root.chunk).rank;
    std::array<const float*, 2> nodes{};
    for (size_t side = 0; side < root.nodes.size(); ++side) {
      const Location node = group_->Find(root.nodes[side]);
      const int home = node.array->home();
      arrivals.sources.insert(node.array);
      nodes[side] = node.on(home);
      if (home == rank) continue;
      float* inbox = inboxes_[side]->on(rank) + layout_.chunk(root.chunk).range.lo;
      arrivals.transfers.Add(
          {home, std::exchange(nodes[side], inbox), rank, inbox, SizeOf(root.chunk)});
    }
    return {nodes[0], nodes[1], root.totals};
  }

  void Receive(const Arrivals& arrivals) {
    Exchange& exchange = group_->exchange();
    for (const DeviceArray* source : arrivals.sources) {
      for (const Event& use : source->last_uses()) exchange.stream(source->home()).Wait(use);
    }
    exchange.Send(arrivals.transfers);
  }

  // Has each owner that has segments do `work` between two batches of transfers, and waits.
  absl::Status Run(const std::deque<Owner>& owners, const Arrivals& arrivals,
                   const Transfers& departures,
                   absl::FunctionRef<void(const Owner&, Stream&)> work) {
    absl::ReleasableMutexLock lock(group_->mutex());
    Receive(arrivals);
    for (const Owner& owner : owners) {
      if (owner.segments > 0) work(owner, StreamOf(owner));
    }
    group_->exchange().Send(departures);
    for (const Owner& owner : owners) StreamOf(owner).Record(owner.done);
    lock.Release();
    for (const Owner& owner : owners) owner.done.Synchronize();
    return group_->status();
  }

  const std::shared_ptr<GpuGroup> group_;
  const Layout& layout_;
  const int64_t version_size_;
  const bool rounds_;
  const std::vector<int> all_ranks_;

  std::vector<std::deque<Owner>> owners_;  // By part.
  std::vector<Chunk> chunks_;
  Pool<DeviceArray> versions_;
  std::array<std::unique_ptr<DeviceArray>, 2> inboxes_;  // For nodes from other GPUs, by side.

  absl::Mutex bounce_mutex_;
  const Owned<float*> bounce_;  // Pinned.
};

}  // namespace

absl::StatusOr<std::unique_ptr<ShardMemory>> GpuShardMemory(const std::shared_ptr<GpuGroup>& group,
                                                            const ShardMemory::Options& options) {
  auto memory = std::make_unique<GpuMemory>(group, options);
  RETURN_IF_ERROR(group->status());
  return memory;
}

}  // namespace tally::cuda
