#include "model/checked_backend.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/base/errors.h"
#include "common/numbers/bfloat16.h"
#include "common/numbers/random.h"
#include "model/init.h"
#include "model/passes/truncation.h"
#include "model/probe.h"
#include "model/totals.h"

namespace tally {
namespace {

// What is wrong, if anything.
using Fault = std::optional<std::string>;

// No fixed tolerance suits every model: in a deep one, rounding flips ReLUs and pooling ties, and a
// bias before batch norm has a gradient of nothing but rounding. So the CPU runs the slice again
// with its weights perturbed, by a little more than rounding would, to see how far results drift.
constexpr float kNoise = 1e-5F;
constexpr float kNoiseWithTf32 = 1e-3F;
constexpr float kNoiseWithBf16 = 4e-3F;
constexpr double kDriftFactor = 4;   // A result may be off by this many times that distance,
constexpr double kNoiseFactor = 30;  // and by this many times its own size times the noise.
// In a small model one unlucky flip is enough to fail. A real fault fails on every draw.
constexpr int kDraws = 3;
// Batch norm over a few values can magnify rounding without bound, and then many draws fail.
constexpr int64_t kFewValues = 8;
constexpr int kDrawsOverFewValues = 20;

struct Result {
  double loss;
  std::vector<float> numbers;  // The gradient; or in evaluation, the outputs.

  bool SameBits(const Result& other) const {
    const auto bits = [](float number) { return std::bit_cast<uint32_t>(number); };
    return std::bit_cast<uint64_t>(loss) == std::bit_cast<uint64_t>(other.loss) &&
           std::ranges::equal(numbers, other.numbers, {}, bits, bits);
  }
};

// One slice, and weights to run it on.
class Trial {
 public:
  Trial(const Graph& graph, SliceKind kind, uint64_t seed)
      : layout_(graph.layout),
        outputs_(graph.kept_outputs()),
        training_(kind.training),
        batch_(ProbeBatch(graph, kind.examples, seed)),
        weights_(InitialWeights(graph, seed)) {}

  bool training() const { return training_; }

  Trial Perturbed(float noise) const {
    Trial perturbed = *this;
    const Random random(0, Random::Purpose::kProbe, {1});
    uint64_t position = 0;
    for (Payload& chunk : perturbed.weights_) {
      const auto size = static_cast<int64_t>(chunk.size() / sizeof(float));
      const Floats floats = AllocateFloats(size);
      CopyFloats(chunk, floats.get());
      for (int64_t i = 0; i < size; ++i) {
        floats[i] *= 1 + noise * (2 * random.Uniform(position++) - 1);
      }
      chunk = Share(floats, 0, size);
    }
    return perturbed;
  }

  // Runs the slice on each of `lanes`, and adds up the gradients.
  absl::StatusOr<Result> Run(const CompiledModel& compiled,
                             absl::Span<const int> lanes = {0}) const {
    Memory& memory = *compiled.memory;
    ASSIGN_OR_RETURN(const auto weights, memory.Load(weights_));
    Result result{0, std::vector<float>(training_ ? layout_.size() : batch_.size * outputs_)};
    if (!training_) {
      ASSIGN_OR_RETURN(const Totals totals, compiled.engines[lanes[0]]->Evaluate(
                                                batch_, *weights, absl::MakeSpan(result.numbers)));
      result.loss = totals.loss;
      return result;
    }
    std::unique_ptr<Buffer> sum;
    for (const int lane : lanes) {
      ASSIGN_OR_RETURN(std::unique_ptr<Buffer> gradient, memory.Acquire(lane));
      ASSIGN_OR_RETURN(const Totals totals,
                       compiled.engines[lane]->Train({batch_, Step(0), 0}, *weights, *gradient));
      result.loss = totals.loss;
      if (sum != nullptr) RETURN_IF_ERROR(memory.Add(*gradient, *sum));
      sum = std::move(gradient);
    }
    for (const ChunkId id : layout_.AllChunks()) {
      ASSIGN_OR_RETURN(const Payload chunk, memory.Read(*sum, id));
      CopyFloats(chunk, &result.numbers[layout_.chunk(id).range.lo]);
    }
    return result;
  }

 private:
  const Layout& layout_;
  int64_t outputs_;
  bool training_;
  Batch batch_;
  std::vector<Payload> weights_;
};

// Euclidean lengths, for the loss or for one tensor of the gradient.
struct Norms {
  double size;
  double error;
  double drift;
};

Norms NormsOver(Range range, const Result& got, const Result& want, const Result& perturbed) {
  Norms squares{};
  for (int64_t i = range.lo; i < range.hi; ++i) {
    const double wanted = want.numbers[i];
    squares.size += std::pow(wanted, 2);
    squares.error += std::pow(got.numbers[i] - wanted, 2);
    squares.drift += std::pow(perturbed.numbers[i] - wanted, 2);
  }
  return {std::sqrt(squares.size), std::sqrt(squares.error), std::sqrt(squares.drift)};
}

Fault Compare(const Layout& layout, bool training, const Result& got, const Result& want,
              const Result& perturbed, float noise) {
  const auto judge = [&](std::string_view what, const Norms& norms, double floor) -> Fault {
    const double allowed = kDriftFactor * norms.drift + kNoiseFactor * noise * norms.size + floor;
    if (norms.error <= allowed) return std::nullopt;  // NaN does not pass.
    return absl::StrFormat("%s is %.3g away from the CPU's, where rounding explains %.3g", what,
                           norms.error, allowed);
  };
  const Norms loss{want.loss, std::abs(got.loss - want.loss), std::abs(perturbed.loss - want.loss)};
  if (Fault fault = judge("the loss", loss, 0)) return fault;
  if (!training)
    return judge("the output", NormsOver({0, std::ssize(want.numbers)}, got, want, perturbed), 0);

  std::vector<Norms> by_tensor(layout.num_tensors());
  double largest = 0;  // This times the noise is too little to matter, in any tensor.
  for (int tensor = 0; tensor < layout.num_tensors(); ++tensor) {
    if (layout.tensor(tensor).frozen()) continue;  // A back end need not write it.
    by_tensor[tensor] = NormsOver(layout.RangeOf(tensor), got, want, perturbed);
    if (layout.tensor(tensor).role() == proto::Tensor::PARAMETER) {
      largest = std::max(largest, by_tensor[tensor].size);
    }
  }
  for (int tensor = layout.num_tensors(); tensor-- > 0;) {
    const std::string what = absl::StrCat("the result for '", layout.tensor(tensor).name(), "'");
    if (Fault fault = judge(what, by_tensor[tensor], noise * largest)) return fault;
  }
  return std::nullopt;
}

absl::StatusOr<Fault> CheckRepeats(const Trial& trial, const CompiledModel& compiled, Result first,
                                   bool rounds_sums) {
  const auto lanes = static_cast<int>(compiled.engines.size());
  for (int lane = 0; lane < lanes; ++lane) {
    ASSIGN_OR_RETURN(const Result again, trial.Run(compiled, {lane}));
    if (!again.SameBits(first)) {
      return absl::StrCat("a second run of the same slice, on lane ", lane, ", gives other bits");
    }
  }
  if (!trial.training()) return std::nullopt;
  for (float& value : first.numbers) value = 2 * (rounds_sums ? RoundToBfloat16(value) : value);
  for (int lane = 0; lane < lanes; ++lane) {
    ASSIGN_OR_RETURN(const Result sum, trial.Run(compiled, {lane, 0}));
    if (!sum.SameBits(first)) {
      return absl::StrCat("the sum of the gradients of lanes 0 and ", lane, " is wrong");
    }
  }
  return std::nullopt;
}

int DrawsFor(const Graph& graph, SliceKind kind) {
  const auto measures_few_values = [&](const GraphNode& node) {
    return node.Is("batch_norm") && node.trains &&
           kind.examples * node.in[0].dims().pixels() < kFewValues;
  };
  return kind.training && std::ranges::any_of(graph.nodes, measures_few_values)
             ? kDrawsOverFewValues
             : kDraws;
}

float NoiseFor(const CompileOptions& options) {
  if (options.precision == proto::BF16) return kNoiseWithBf16;
  return options.tf32 ? kNoiseWithTf32 : kNoise;
}

absl::StatusOr<Fault> TrySlice(const Graph& graph, const CompileOptions& options, SliceKind kind,
                               const CompiledModel& compiled, const CompiledModel& reference) {
  const float noise = NoiseFor(options);
  Fault fault;
  const int draws = DrawsFor(graph, kind);
  for (int draw = 0; draw < draws; ++draw) {
    const Trial trial(graph, kind, draw);
    ASSIGN_OR_RETURN(Result got, trial.Run(compiled));
    ASSIGN_OR_RETURN(const Result want, trial.Run(reference));
    ASSIGN_OR_RETURN(const Result perturbed, trial.Perturbed(noise).Run(reference));
    fault = Compare(graph.layout, kind.training, got, want, perturbed, noise);
    if (!fault) return CheckRepeats(trial, compiled, std::move(got), options.rounds_sums);
  }
  return fault;
}

absl::StatusOr<Fault> FindFault(const Graph& graph, const CompileOptions& options,
                                const CompiledModel& compiled, const Backend& cpu) {
  // The CPU computes in fp32, whatever the job's precision.
  ASSIGN_OR_RETURN(const CompiledModel reference,
                   cpu.Compile(graph, {.training_sizes = options.training_sizes,
                                       .evaluation_sizes = options.evaluation_sizes,
                                       .recompute = options.recompute}));
  for (const bool training : {true, false}) {
    for (const int64_t examples : training ? options.training_sizes : options.evaluation_sizes) {
      ASSIGN_OR_RETURN(const Fault fault,
                       TrySlice(graph, options, {examples, training}, compiled, reference));
      if (fault)
        return absl::StrCat(training ? "training" : "evaluating", " on ",
                            Count(examples, "example"), ", ", *fault);
    }
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<CompiledModel> CheckedBackend::Compile(const Graph& graph,
                                                      const CompileOptions& options) const {
  Fault fault;
  std::string description;
  {
    ASSIGN_OR_RETURN(CompiledModel compiled, tested_->Compile(graph, options));
    ASSIGN_OR_RETURN(fault, FindFault(graph, options, compiled, *cpu_));
    if (!fault) return compiled;
    description = compiled.description;
  }

  // A fault spreads to every gradient. The op to blame ends the shortest graph that shows one.
  std::string culprit = "the loss, or the model as a whole";
  for (int last = 0; last + 1 < std::ssize(graph.nodes); ++last) {
    if (graph.nodes[last].out[0].element != ScalarType::kFloat) continue;
    const Graph part = CutAfter(graph, last);
    ASSIGN_OR_RETURN(const CompiledModel compiled, tested_->Compile(part, options));
    ASSIGN_OR_RETURN(const Fault found, FindFault(part, options, compiled, *cpu_));
    if (found) {
      culprit = graph.nodes[last].Name();
      fault = found;
      break;
    }
  }
  return absl::InternalError(absl::StrCat(
      "this device (", description, ") fails its start-up check at ", culprit, ": ", *fault,
      "; use --device cpu, or another GPU or release of its libraries, and report this"));
}

}  // namespace tally
