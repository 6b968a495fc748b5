#include "worker/attached/device_sums.h"

#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "common/base/errors.h"
#include "common/numbers/sum_tree.h"

namespace tally::attached {
namespace {

// A node of a step's sum tree that a lane keeps, with all that it takes to compute it again.
class KeptSum {
 public:
  KeptSum(Driver& driver, Driver::Sum sum, const SliceTask& task, SharedVector weights)
      : driver_(driver),
        sum_(sum),
        step_(task.step),
        weights_(std::move(weights)),
        batches_{{task.slice, task.batch}} {}
  KeptSum(const KeptSum&) = delete;
  KeptSum& operator=(const KeptSum&) = delete;
  ~KeptSum() { driver_.Drop(sum_); }

  Node node() const { return {batches_.begin()->first, batches_.rbegin()->first + 1}; }

  // False unless one process has both.
  bool Add(const KeptSum& sibling) {
    if (&driver_ != &sibling.driver_ || !driver_.Add(sum_, sibling.sum_)) return false;
    batches_.insert(sibling.batches_.begin(), sibling.batches_.end());
    return true;
  }

  absl::StatusOr<std::unique_ptr<SharedVector>> CopyTo(SharedMemory& shared) const {
    ASSIGN_OR_RETURN(std::unique_ptr<SharedVector> vector, shared.NewGradient());
    const absl::Status written = driver_.Write(sum_, *vector);
    RETURN_IF_ERROR(absl::IsDataLoss(written) ? ComputeAgain(node(), shared, *vector) : written);
    return vector;
  }

 private:
  // Slice by slice, so that a process that keeps dying loses no more than one.
  absl::Status ComputeAgain(Node node, SharedMemory& shared, SharedVector& sum) const {
    if (node.size() == 1)
      return driver_.Train({batches_.at(node.lo), step_, node.lo}, weights_, sum).status();
    const auto [left, right] = SumTree::Children(node);
    RETURN_IF_ERROR(ComputeAgain(left, shared, sum));
    ASSIGN_OR_RETURN(const std::unique_ptr<SharedVector> addend, shared.NewGradient());
    RETURN_IF_ERROR(ComputeAgain(right, shared, *addend));
    return shared.Add(sum, *addend);
  }

  Driver& driver_;
  const Driver::Sum sum_;
  const Step step_;
  const SharedVector weights_;        // Keeps its place from being used again.
  std::map<int64_t, Batch> batches_;  // By slice.
};

// Once it has been written, it is in one of two places. Even a reader may move it.
struct Gradient final : Buffer {
  mutable std::mutex mutex;  // Several tasks may read at once.
  mutable std::unique_ptr<KeptSum> kept;
  mutable std::unique_ptr<SharedVector> shared;
};

// Its buffers are Gradients.
class SumMemory final : public Memory {
 public:
  explicit SumMemory(std::unique_ptr<SharedMemory> shared) : shared_(std::move(shared)) {}

  absl::StatusOr<std::unique_ptr<Buffer>> Acquire(int /*lane*/) override {
    return std::make_unique<Gradient>();
  }

  absl::StatusOr<std::unique_ptr<Weights>> Load(std::vector<Payload> chunks) override {
    return shared_->Load(std::move(chunks));
  }

  absl::Status Add(Buffer& left, const Buffer& right) override {
    const auto& sum = static_cast<const Gradient&>(left);
    const auto& addend = static_cast<const Gradient&>(right);
    if (sum.kept && addend.kept && sum.kept->Add(*addend.kept)) return absl::OkStatus();
    RETURN_IF_ERROR(Fetch(sum));
    RETURN_IF_ERROR(Fetch(addend));
    return shared_->Add(*sum.shared, *addend.shared);
  }

  absl::StatusOr<Payload> Read(const Buffer& buffer, ChunkId chunk) override {
    const auto& gradient = static_cast<const Gradient&>(buffer);
    RETURN_IF_ERROR(Fetch(gradient));
    return shared_->Read(*gradient.shared, chunk);
  }

  // Moves it to shared memory, unless it is there. That waits for any slice that its lane is in.
  absl::Status Fetch(const Gradient& gradient) {
    const std::scoped_lock lock(gradient.mutex);
    if (!gradient.kept) return absl::OkStatus();
    ASSIGN_OR_RETURN(gradient.shared, gradient.kept->CopyTo(*shared_));
    gradient.kept.reset();
    return absl::OkStatus();
  }

 private:
  const std::unique_ptr<SharedMemory> shared_;
};

class SumEngine final : public Engine {
 public:
  SumEngine(Driver& driver, SumMemory& memory, Schedule schedule, const FixedLanes& fixed)
      : driver_(driver), memory_(memory), schedule_(schedule), fixed_(fixed) {}

  absl::StatusOr<Totals> Train(const SliceTask& task, const Weights& weights,
                               Buffer& gradient) override {
    const auto& vector = static_cast<const SharedVector&>(weights);
    ASSIGN_OR_RETURN(const auto kept, driver_.Keep(task, vector));
    auto* sum = static_cast<Gradient*>(&gradient);
    sum->shared.reset();
    sum->kept = std::make_unique<KeptSum>(driver_, kept.second, task, vector);
    for (Buffer* addend : task.onto) {
      RETURN_IF_ERROR(memory_.Add(*addend, *sum));
      sum = static_cast<Gradient*>(addend);
    }
    // Later, it would have to wait for the lane's next slice.
    if (sum->kept && !GrowsHere(sum->kept->node(), task)) RETURN_IF_ERROR(memory_.Fetch(*sum));
    return kept.first;
  }

  absl::StatusOr<Totals> Evaluate(const Batch& batch, const Weights& weights,
                                  absl::Span<float> /*outputs*/) override {
    return driver_.Evaluate(batch, static_cast<const SharedVector&>(weights));
  }

 private:
  // Whether this lane is to compute the node's sibling. A wrong guess costs only time.
  bool GrowsHere(Node node, const SliceTask& task) const {
    const SumTree tree(schedule_.SlicesOf(task.step).count());
    return node != tree.root() && fixed_.RunOf(task.step, task.slice).Contains(tree.Sibling(node));
  }

  Driver& driver_;
  SumMemory& memory_;
  const Schedule schedule_;
  const FixedLanes& fixed_;
};

}  // namespace

CompiledModel WithDeviceSums(std::unique_ptr<SharedMemory> shared, std::deque<Driver>& drivers,
                             Schedule schedule, const FixedLanes& fixed) {
  auto memory = std::make_unique<SumMemory>(std::move(shared));
  CompiledModel compiled{.folds = true};
  for (Driver& driver : drivers)
    compiled.engines.push_back(std::make_unique<SumEngine>(driver, *memory, schedule, fixed));
  compiled.memory = std::move(memory);
  return compiled;
}

}  // namespace tally::attached
