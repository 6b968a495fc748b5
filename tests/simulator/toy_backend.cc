#include "tests/simulator/toy_backend.h"

#include <cmath>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/numbers/random.h"
#include "common/numbers/vector_add.h"
#include "common/protocol/narrow.h"

namespace tally::simulator {
namespace {

struct Vector final : Weights, Buffer {
  explicit Vector(Floats floats) : floats(std::move(floats)) {}
  Floats floats;
};

class ToyMemory final : public BandedMemory {
 public:
  ToyMemory(Layout layout, bool rounds_sums, std::vector<Range> bands)
      : add_(rounds_sums ? RoundedAdd : VectorAdd),
        layout_(std::move(layout)),
        pool_(layout_.size()),
        bands_(std::move(bands)) {}

  absl::StatusOr<std::unique_ptr<Buffer>> Acquire(int /*lane*/) override {
    return std::make_unique<Vector>(pool_.Acquire());
  }
  absl::StatusOr<std::unique_ptr<Weights>> Load(std::vector<Payload> chunks) override {
    Floats floats = pool_.Acquire();
    for (const ChunkId id : layout_.AllChunks()) {
      CopyFloats(chunks[id.value()], &floats[layout_.chunk(id).range.lo]);
    }
    return std::make_unique<Vector>(std::move(floats));
  }
  absl::Status Add(Buffer& left, const Buffer& right) override {
    float* sum = static_cast<Vector&>(left).floats.get();
    add_(sum, static_cast<const Vector&>(right).floats.get(), layout_.size(), sum);
    return absl::OkStatus();
  }
  absl::StatusOr<Payload> Read(const Buffer& buffer, ChunkId chunk) override {
    const Range range = layout_.chunk(chunk).range;
    return Share(static_cast<const Vector&>(buffer).floats, range.lo, range.size());
  }

  absl::Span<const Range> bands() const override { return bands_; }
  std::unique_ptr<Weights> View(Floats flat) override {
    return std::make_unique<Vector>(std::move(flat));
  }
  void AddBand(Buffer& left, const Buffer& right, int band) override {
    const Range range = bands_[band];
    float* sum = &static_cast<Vector&>(left).floats[range.lo];
    add_(sum, &static_cast<const Vector&>(right).floats[range.lo], range.size(), sum);
  }

 private:
  decltype(&VectorAdd) add_;
  Layout layout_;
  FloatPool pool_;
  std::vector<Range> bands_;
};

class ToyEngine final : public Engine {
 public:
  ToyEngine(std::vector<Range> bands, int kind, std::optional<Step> spoilt,
            std::function<void(const SliceTask&)> watch)
      : bands_(std::move(bands)), kind_(kind), spoilt_(spoilt), watch_(std::move(watch)) {}

  absl::StatusOr<Totals> Train(const SliceTask& task, const Weights& weights,
                               Buffer& gradient) override {
    if (watch_) watch_(task);
    const PartialPass partial = task.partial.value_or(PartialPass{AllBands(), AllBands()});
    Totals totals = Forward(task.batch, weights, partial.forward);
    if (partial.backward.empty()) return totals;
    const Random random(kind_, Random::Purpose::kDropout, {task.step.value(), task.slice});
    const float scale = static_cast<float>(totals.loss) * (0.5F + 8 * random.Uniform(0));
    const auto turn = static_cast<int>(random.Bits(1) % 16);
    float* out = static_cast<Vector&>(gradient).floats.get();
    const int64_t lo = bands_[partial.backward.lo].lo;
    const int64_t hi = bands_[partial.backward.hi - 1].hi;
    for (int64_t i = lo; i < hi; ++i) out[i] = scale * (static_cast<float>((i + turn) % 16) - 7.3F);
    for (size_t i = 0; i < task.row_gradient.size(); ++i)
      task.row_gradient[i] = scale * (static_cast<float>((i + turn) % 16) - 7.3F);
    if (task.step == spoilt_ && task.slice == 2 && lo == 0) out[0] = NAN;
    for (Buffer* addend : task.onto) {
      float* sum = static_cast<Vector*>(addend)->floats.get();
      VectorAdd(sum + lo, out + lo, hi - lo, (addend == task.onto.back() ? sum : out) + lo);
    }
    return totals;
  }

  absl::StatusOr<Totals> Evaluate(const Batch& batch, const Weights& weights,
                                  absl::Span<float> /*outputs*/) override {
    return Forward(batch, weights, AllBands());
  }

 private:
  Range AllBands() const { return {0, std::ssize(bands_)}; }

  Totals Forward(const Batch& batch, const Weights& weights, Range bands) {
    const float* flat = static_cast<const Vector&>(weights).floats.get();
    for (int64_t band = bands.lo; band < bands.hi; ++band) {
      if (band == 0) {
        sum_ = std::accumulate(batch.inputs.begin(), batch.inputs.end(), 0.0) +
               std::accumulate(batch.rows.begin(), batch.rows.end(), 0.0);
      }
      for (int64_t i = bands_[band].lo; i < bands_[band].hi; i += Layout::kAlignment)
        sum_ += flat[i];
    }
    const auto examples = static_cast<double>(batch.size);
    return {
        .examples = batch.size, .loss = 1 + sum_ * sum_ / (9 + sum_ * sum_), .weight = examples};
  }

  std::vector<Range> bands_;
  int kind_;
  std::optional<Step> spoilt_;
  std::function<void(const SliceTask&)> watch_;
  double sum_ = 0;  // Of the slice in hand.
};

}  // namespace

absl::StatusOr<CompiledModel> ToyBackend::Compile(const Graph& graph,
                                                  const CompileOptions& options) const {
  // Workers of every kind meet in one job, and must agree: 1 lane has 3 bands, 2 have 1, 3 have 2.
  const int64_t count = in_bands_ && options.least_band > 0 ? 1 + (options.lanes + 1) % 3 : 1;
  const auto bound = [&](int64_t band) {
    return graph.layout.size() / Layout::kAlignment * band / count * Layout::kAlignment;
  };
  std::vector<Range> bands(count);
  for (int64_t band = 0; band < count; ++band) bands[band] = {bound(band), bound(band + 1)};

  auto memory = std::make_unique<ToyMemory>(graph.layout, options.rounds_sums, bands);
  CompiledModel compiled{.description = absl::StrCat("toy ", kind_),
                         .folds = !options.rounds_sums && options.lanes != 3,
                         .banded = count > 1 ? memory.get() : nullptr};
  compiled.memory = std::move(memory);
  for (int lane = 0; lane < options.lanes; ++lane) {
    compiled.engines.push_back(std::make_unique<ToyEngine>(bands, kind_, spoilt_, watch));
  }
  return compiled;
}

}  // namespace tally::simulator
