// The ops that end a graph. They read the batch's targets, and sum the loss over its examples.

#include <algorithm>

#include "common/base/text.h"
#include "model/ops/catalog.h"
#include "model/ops/settings.h"

namespace tally {
namespace {

using reference::Call;
using reference::Number;
using reference::Numbers;
using reference::Tape;

int64_t Largest(const Tape& tape, const Numbers& row) {
  return std::ranges::max_element(row, {}, [&](Number x) { return tape[x]; }) - row.begin();
}

// `targets` are each class's probability.
Number CrossEntropy(Tape& tape, const Numbers& row, const std::vector<double>& targets,
                    double smoothing = 0, const std::vector<float>& class_weights = {}) {
  Numbers terms = tape.Softmax(row);
  for (size_t c = 0; c < row.size(); ++c) {
    const double share = targets[c] * (1 - smoothing) + smoothing / static_cast<double>(row.size());
    terms[c] =
        tape.Sum({tape.Log(terms[c])}, -share * (class_weights.empty() ? 1 : class_weights[c]));
  }
  return tape.Sum(terms);
}

Number ElementLoss(Scorer::Loss loss, Tape& tape, Number output, double target) {
  if (loss == Scorer::Loss::kSquaredError) {
    const Number error = tape.Minus(output, tape.Make(target));
    return tape.Times(error, error);
  }
  const Number yes = tape.Log(tape.Sigmoid(output));
  const Number no = tape.Log(tape.Sigmoid(tape.Sum({output}, -1)));
  return tape.Sum({tape.Sum({yes}, -target), tape.Sum({no}, target - 1)});
}

Number ScoreExample(Call& call, int64_t example) {
  const Scorer::Loss loss = LossOf(call.node).value();
  const int64_t width = call.node.in[0].shape.back();
  const Numbers row(&call.in[0][example * width], &call.in[0][example * width] + width);
  const int label = call.batch.labels.empty() ? -1 : call.batch.labels[example];
  std::vector<double> targets(width);
  for (int64_t i = 0; i < width; ++i)
    targets[i] = label >= 0 ? (i == label ? 1.0 : 0.0) : call.batch.values[example * width + i];

  if (label >= 0 || loss == Scorer::Loss::kCrossEntropy)
    call.result.correct += targets[Largest(call.tape, row)];
  if (loss == Scorer::Loss::kCrossEntropy) {
    const std::vector<float> weights = call.node.Floats("class_weights");
    call.result.weight += label >= 0 && !weights.empty() ? weights[label] : 1;
    return CrossEntropy(call.tape, row, targets, call.node.Real("smoothing"), weights);
  }
  Numbers losses;
  for (int64_t i = 0; i < width; ++i) {
    losses.push_back(ElementLoss(loss, call.tape, row[i], targets[i]));
    const bool counts = label < 0 && loss == Scorer::Loss::kBinaryCrossEntropy;
    if (counts && (call.tape[row[i]] > 0) == (targets[i] > 0.5))
      call.result.correct += 1.0 / static_cast<double>(width);
  }
  call.result.weight += static_cast<double>(width);
  return call.tape.Sum(losses);
}

// Of flat outputs, as the job's `loss`, `label_smoothing` and `class_weights` say. Cross-entropy
// also takes [positions, classes], with a label for each position.
Op Loss() {
  return {.name = "loss",
          .attributes = {"function", "smoothing", "class_weights"},
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            RETURN_IF_ERROR(CheckFloats(node, 1));
            if (!LossOf(node)) return InputError("has no such function");
            const bool has_positions =
                node.in[0].rank() == 2 && LossOf(node) == Scorer::Loss::kCrossEntropy;
            RETURN_IF_ERROR(CheckRows(node.in[0], has_positions ? 2 : 1));
            const int64_t weights = std::ssize(node.Floats("class_weights"));
            if (weights > 0 && weights != node.in[0].shape.back())
              return InputError("needs a weight for each class");
            return Signature{};
          },
          .reference =
              [](Call& call) {
                const int64_t positions = call.node.in[0].dims().pixels();
                for (const Number x : call.in[0]) {
                  if (call.node.in[0].rank() == 1) call.result.outputs.push_back(call.tape[x]);
                }
                Numbers losses;
                for (int64_t row = 0; row < call.batch.size * positions; ++row)
                  losses.push_back(ScoreExample(call, row));
                call.result.correct /= static_cast<double>(positions);
                return Numbers{call.tape.Sum(losses)};
              },
          .onnx = [](const OnnxCall& call) { return call.in[0]; },
          .examples = {{"AtEachPosition", {{{3, 7}}}, {{"function", "cross_entropy"}}}},
          .is_loss = true};
}

Numbers ScoreTokens(Call& call) {
  const auto [width, positions, one] = call.node.in[0].dims();
  const int64_t classes = call.node.Int("features");
  Numbers losses;
  for (int64_t token = 0; token < call.batch.size * positions; ++token) {
    Numbers logits(classes);
    for (int64_t c = 0; c < classes; ++c) {
      logits[c] =
          call.tape.Dot(width, &call.in[0][token * width], 1, &call.Tensor("weight")[c * width], 1);
    }
    std::vector<double> targets(classes);
    targets[call.batch.labels[token]] = 1;
    losses.push_back(CrossEntropy(call.tape, logits, targets));
    call.result.correct += targets[Largest(call.tape, logits)] / static_cast<double>(positions);
    ++call.result.weight;
  }
  return {call.tape.Sum(losses)};
}

// A language model's head and its loss, with a label for each position. As one op, it can work
// through the positions in chunks, and never holds all their logits.
Op LinearCrossEntropy() {
  return {.name = "linear_cross_entropy",
          .attributes = {"features"},
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            RETURN_IF_ERROR(CheckFloats(node, 1));
            RETURN_IF_ERROR(CheckRows(node.in[0], 2));
            return Signature{{}, {{"weight", {node.Int("features"), node.in[0].shape[1]}}}};
          },
          .reference = ScoreTokens,
          .onnx =
              [](const OnnxCall& call) {
                return call.onnx.Op(
                    "MatMul", {call.in[0], call.onnx.Op("Transpose", {call.Tensor("weight")})});
              },
          .examples = {{"InChunks", {{{67, 5}}}, {{"features", 7}}, {"weight"}},
                       {"OfManyClasses", {{{2, 16}}}, {{"features", 301}}, {"weight"}}},
          .is_loss = true,
          .multiply_adds =
              [](const GraphNode& node) { return node.in[0].size() * node.Int("features"); }};
}

// For a graph that works its loss out itself. The first of [outputs, 1] is that loss, and the
// others are for whoever runs the graph; see SliceTask::outputs.
Op Objective() {
  return {.name = "objective",
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            RETURN_IF_ERROR(CheckFloats(node, 1));
            RETURN_IF_ERROR(CheckRows(node.in[0], 2));
            if (node.in[0].shape[1] != 1) return InputError("needs one column");
            return Signature{};
          },
          .reference =
              [](Call& call) {
                Numbers losses;
                for (int64_t example = 0; example < call.batch.size; ++example)
                  losses.push_back(call.in[0][example * call.node.in[0].size()]);
                call.result.weight = static_cast<double>(call.batch.size);
                return Numbers{call.tape.Sum(losses)};
              },
          .onnx = [](const OnnxCall& call) { return call.in[0]; },
          .examples = {{"WithOtherOutputs", {{{3, 1}}}}},
          .is_loss = true};
}

}  // namespace

std::vector<Op> LossOps() { return {Loss(), LinearCrossEntropy(), Objective()}; }

}  // namespace tally
