#include "tests/conformance/reference.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <tuple>
#include <variant>

namespace tally::reference {
namespace {

// Every op is written forward only, on numbers that record their own derivatives. So the backward
// passes under test are checked against something that shares no reasoning with them.
class Tape {
 public:
  using Number = size_t;
  struct Term {
    Number number;
    double derivative;
  };

  Number Make(double value, std::vector<Term> terms = {}) {
    entries_.push_back({value, std::move(terms)});
    return entries_.size() - 1;
  }
  double operator[](Number number) const { return entries_[number].value; }

  Number Sum(const std::vector<Number>& numbers, double scale = 1) {
    double sum = 0;
    std::vector<Term> terms;
    for (const Number number : numbers) {
      sum += (*this)[number];
      terms.push_back({number, scale});
    }
    return Make(scale * sum, std::move(terms));
  }
  Number Minus(Number a, Number b) { return Make((*this)[a] - (*this)[b], {{a, 1}, {b, -1}}); }
  Number Times(Number a, Number b) {
    return Make((*this)[a] * (*this)[b], {{a, (*this)[b]}, {b, (*this)[a]}});
  }
  Number Exp(Number a) { return Make(std::exp((*this)[a]), {{a, std::exp((*this)[a])}}); }
  Number Log(Number a) { return Make(std::log((*this)[a]), {{a, 1 / (*this)[a]}}); }
  Number Power(Number a, double p) {
    return Make(std::pow((*this)[a], p), {{a, p * std::pow((*this)[a], p - 1)}});
  }
  Number Sigmoid(Number a) { return Power(Sum({Make(1), Exp(Sum({a}, -1))}), -1); }

  Number Erf(Number a) {
    const double x = (*this)[a];
    return Make(std::erf(x), {{a, 2 * std::numbers::inv_sqrtpi * std::exp(-x * x)}});
  }
  // The mean of the numbers, and that of their squared distances from it.
  std::pair<Number, Number> Moments(std::vector<Number> xs) {
    const double share = 1 / static_cast<double>(xs.size());
    const Number mean = Sum(xs, share);
    for (Number& x : xs) x = Times(Minus(x, mean), Minus(x, mean));
    return {mean, Sum(xs, share)};
  }
  Number Standardize(Number x, Number mean, Number variance, double eps) {
    return Times(Minus(x, mean), Power(Sum({variance, Make(eps)}), -0.5));
  }

  // The derivative of `result` by every number.
  Numbers Differentiate(Number result) const {
    Numbers derivatives(entries_.size());
    derivatives[result] = 1;
    for (Number number = result + 1; number-- > 0;) {
      for (const Term& term : entries_[number].terms) {
        derivatives[term.number] += derivatives[number] * term.derivative;
      }
    }
    return derivatives;
  }

 private:
  struct Entry {
    double value;
    std::vector<Term> terms;
  };
  std::vector<Entry> entries_;
};

using Number = Tape::Number;

struct Position {
  int64_t example;
  int64_t channel;
  int64_t row;
  int64_t column;
};

// A value for the whole batch, in PyTorch's order.
struct Value {
  Dims dims;
  std::vector<Number> numbers;

  Number At(Position p) const {
    return numbers[((p.example * dims.channels + p.channel) * dims.height + p.row) * dims.width +
                   p.column];
  }
};

int64_t ChannelsLast(Dims dims, Position p) {
  return ((p.example * dims.height + p.row) * dims.width + p.column) * dims.channels + p.channel;
}

class Interpreter {
 public:
  Interpreter(const Graph& graph, const std::vector<Numbers>& tensors, const Batch& batch,
              std::optional<Slice> training)
      : graph_(graph), batch_(batch), training_(training) {
    for (const Numbers& tensor : tensors) {
      std::vector<Number>& numbers = tensors_.emplace_back();
      for (const double value : tensor) numbers.push_back(tape_.Make(value));
      result_.gradients.emplace_back(tensor.size());
    }
  }

  Result Run() && {
    for (const Graph::Value& value : graph_.values) {
      present_ = &value;
      const Value in = value.inputs.empty() ? Value() : values_[value.inputs[0]];
      values_.push_back(
          std::visit([&](const auto& op) { return Apply(op, in, value.dims); }, value.op));
    }
    for (const Number output : values_.back().numbers) result_.outputs.push_back(tape_[output]);

    const Number loss = Loss(values_.back());
    result_.loss = tape_[loss];
    const Numbers derivatives = tape_.Differentiate(loss);
    for (int i = 0; i < graph_.layout.num_tensors(); ++i) {
      if (graph_.layout.tensor(i).role() != proto::Tensor::PARAMETER) continue;
      std::ranges::transform(tensors_[i], result_.gradients[i].begin(),
                             [&](Number n) { return derivatives[n]; });
    }
    return std::move(result_);
  }

 private:
  Value Build(Dims dims, const std::function<Number(Position)>& element) const {
    Value value{dims};
    for (int64_t i = 0; i < batch_.size * dims.size(); ++i) {
      value.numbers.push_back(element({i / dims.size(), i / dims.pixels() % dims.channels,
                                       i / dims.width % dims.height, i % dims.width}));
    }
    return value;
  }

  // Visits the input under the window at `out`, with each tap's number. Padding is skipped.
  static void Slide(const Window& window, const Value& in, Position out,
                    const std::function<void(Number, int64_t)>& visit) {
    for (int64_t tap = 0; tap < window.kernel[0] * window.kernel[1]; ++tap) {
      const int64_t row = out.row * window.stride[0] - window.padding[0] +
                          tap / window.kernel[1] * window.dilation[0];
      const int64_t column = out.column * window.stride[1] - window.padding[1] +
                             tap % window.kernel[1] * window.dilation[1];
      if (row >= 0 && row < in.dims.height && column >= 0 && column < in.dims.width) {
        visit(in.At({out.example, out.channel, row, column}), tap);
      }
    }
  }

  Value Apply(op::Input /*op*/, const Value& /*in*/, Dims dims) {
    return Build(dims,
                 [&](Position p) { return tape_.Make(batch_.inputs[ChannelsLast(dims, p)]); });
  }

  Value Apply(const op::Linear& op, const Value& in, Dims dims) {
    return Apply(op::Conv{{{1, 1}, {1, 1}, {0, 0}}, op.weight, op.bias}, in, dims);
  }

  Value Apply(const op::Conv& op, const Value& in, Dims dims) {
    return Build(dims, [&](Position p) {
      std::vector<Number> terms;
      if (op.bias) terms.push_back(tensors_[*op.bias][p.channel]);
      const int64_t width = in.dims.channels / op.groups;
      const int64_t first = p.channel / (dims.channels / op.groups) * width;
      for (int64_t c = 0; c < width; ++c) {
        const int64_t filter = (p.channel * width + c) * op.window.kernel[0] * op.window.kernel[1];
        Slide(op.window, in, {p.example, first + c, p.row, p.column}, [&](Number x, int64_t tap) {
          terms.push_back(tape_.Times(x, tensors_[op.weight][filter + tap]));
        });
      }
      return tape_.Sum(terms);
    });
  }

  static std::vector<Number> Under(const Axis& rows, const Axis& columns, const Value& in,
                                   Position p) {
    std::vector<Number> under;
    Slide({{rows.kernel, columns.kernel},
           {rows.stride, columns.stride},
           {rows.padding, columns.padding}},
          in, p, [&](Number x, int64_t /*tap*/) { under.push_back(x); });
    return under;
  }

  Value Apply(const op::MaxPool& op, const Value& in, Dims dims) {
    return Build(dims, [&](Position p) {
      return std::ranges::max(Under(op.rows, op.columns, in, p), {},
                              [&](Number x) { return tape_[x]; });
    });
  }

  Value Apply(const op::AvgPool& op, const Value& in, Dims dims) {
    return Build(dims, [&](Position p) {
      if (op.rows.kernel > 0)
        return tape_.Sum(Under(op.rows, op.columns, in, p),
                         1.0 / (op.rows.kernel * op.columns.kernel));
      // Stretched to one length, an input and an output overlap.
      const auto overlap = [](int64_t input, int64_t inputs, int64_t output, int64_t outputs) {
        return input * outputs < (output + 1) * inputs && output * inputs < (input + 1) * outputs;
      };
      std::vector<Number> under;
      for (int64_t i = 0; i < in.dims.pixels(); ++i) {
        const Position at{p.example, p.channel, i / in.dims.width, i % in.dims.width};
        if (overlap(at.row, in.dims.height, p.row, dims.height) &&
            overlap(at.column, in.dims.width, p.column, dims.width)) {
          under.push_back(in.At(at));
        }
      }
      return tape_.Sum(under, 1 / static_cast<double>(under.size()));
    });
  }

  Value Apply(op::Add /*op*/, const Value& in, Dims dims) {
    return Build(dims, [&](Position p) {
      return tape_.Sum({in.At(p), values_[present_->inputs[1]].At(p)});
    });
  }

  Number Affine(Number x, int weight, int bias, int64_t channel) {
    return tape_.Sum({tape_.Times(x, tensors_[weight][channel]), tensors_[bias][channel]});
  }

  Value Apply(const op::GroupNorm& op, const Value& in, Dims dims) {
    const int64_t size = dims.size() / op.groups;
    Value normal{dims};
    for (auto first = in.numbers.begin(); first != in.numbers.end(); first += size) {
      const auto [mean, variance] = tape_.Moments({first, first + size});
      for (int64_t i = 0; i < size; ++i)
        normal.numbers.push_back(tape_.Standardize(first[i], mean, variance, op.eps));
    }
    if (!op.weight) return normal;
    return Build(dims,
                 [&](Position p) { return Affine(normal.At(p), *op.weight, *op.bias, p.channel); });
  }

  Value Apply(const op::BatchNorm& op, const Value& in, Dims dims) {
    std::vector<Number> mean = tensors_[op.running_mean];
    std::vector<Number> variance = tensors_[op.running_var];
    const auto count = static_cast<double>(batch_.size * dims.pixels());
    for (int64_t c = 0; training_ && present_->trains && c < dims.channels; ++c) {
      std::vector<Number> xs;
      for (int64_t i = 0; i < std::ssize(in.numbers); ++i) {
        if (i / dims.pixels() % dims.channels == c) xs.push_back(in.numbers[i]);
      }
      std::tie(mean[c], variance[c]) = tape_.Moments(xs);
      result_.gradients[op.running_mean][c] = static_cast<double>(batch_.size) * tape_[mean[c]];
      result_.gradients[op.running_var][c] =
          static_cast<double>(batch_.size) * tape_[variance[c]] * count / (count - 1);
    }
    if (count == 1) {
      for (const int tensor : {op.running_mean, op.running_var, op.batches}) {
        result_.gradients[tensor].clear();
      }
    }
    return Build(dims, [&](Position p) {
      return Affine(tape_.Standardize(in.At(p), mean[p.channel], variance[p.channel], op.eps),
                    op.weight, op.bias, p.channel);
    });
  }

  Value Apply(op::Activation op, const Value& in, Dims dims) {
    return Build(dims, [&](Position p) {
      const Number x = in.At(p);
      if (op.kind == op::Activation::Kind::kRelu)
        return tape_.Sum({x}, tape_[x] > 0 ? 1 : op.slope);
      if (op.kind == op::Activation::Kind::kGelu) {
        return tape_.Times(
            x, tape_.Sum({tape_.Make(1), tape_.Erf(tape_.Sum({x}, std::sqrt(0.5)))}, 0.5));
      }
      if (op.kind == op::Activation::Kind::kSigmoid) return tape_.Sigmoid(x);
      return tape_.Minus(tape_.Sum({tape_.Sigmoid(tape_.Sum({x}, 2))}, 2), tape_.Make(1));
    });
  }

  static Value Apply(op::Reshape /*op*/, const Value& in, Dims dims) { return {dims, in.numbers}; }

  Value Apply(const op::Dropout& op, const Value& in, Dims dims) {
    if (!training_) return in;
    const Random draws = op.Draws(training_->step, training_->index);
    return Build(dims, [&](Position p) {
      return tape_.Sum({in.At(p)},
                       draws.Uniform(ChannelsLast(dims, p)) < op.rate ? 0 : 1 / (1.0 - op.rate));
    });
  }

  Number Loss(const Value& outputs) {
    const int64_t width = outputs.dims.channels;
    std::vector<Number> losses;
    for (int64_t example = 0; example < batch_.size; ++example) {
      std::vector<Number> row(outputs.numbers.begin() + example * width,
                              outputs.numbers.begin() + (example + 1) * width);
      const int label = batch_.labels.empty() ? -1 : batch_.labels[example];
      if (label >= 0 &&
          row[label] == std::ranges::max(row, {}, [&](Number x) { return tape_[x]; })) {
        ++result_.correct;
      }
      if (graph_.loss == proto::Job::CROSS_ENTROPY) {
        losses.push_back(label >= 0 ? CrossEntropy(row, label)
                                    : CrossEntropy(row, &batch_.values[example * width]));
        continue;
      }
      for (int64_t i = 0; i < width; ++i) {
        const double target =
            label >= 0 ? static_cast<double>(i == label) : batch_.values[example * width + i];
        losses.push_back(ElementLoss(row[i], target));
        const bool counts = label < 0 && graph_.loss == proto::Job::BINARY_CROSS_ENTROPY;
        if (counts && (tape_[row[i]] > 0) == (target > 0.5)) {
          result_.correct += 1.0 / static_cast<double>(width);
        }
      }
    }
    if (graph_.loss != proto::Job::CROSS_ENTROPY)
      result_.weight = static_cast<double>(losses.size());
    return tape_.Sum(losses);
  }

  double WeightOf(size_t c) const {
    return graph_.class_weights.empty() ? 1 : graph_.class_weights[c];
  }

  // What the loss would be for each label, weighted.
  std::vector<Number> LossByClass(const std::vector<Number>& row) {
    std::vector<Number> powers = row;
    for (Number& x : powers) x = tape_.Exp(x);
    const Number log_sum = tape_.Log(tape_.Sum(powers));
    std::vector<Number> by_class = row;
    for (size_t c = 0; c < row.size(); ++c)
      by_class[c] = tape_.Sum({tape_.Minus(log_sum, row[c])}, WeightOf(c));
    return by_class;
  }

  Number CrossEntropy(const std::vector<Number>& row, int label) {
    const std::vector<Number> by_class = LossByClass(row);
    result_.weight += WeightOf(label);
    return Smoothed(by_class[label], by_class);
  }

  Number CrossEntropy(const std::vector<Number>& row, const float* probabilities) {
    const std::vector<Number> by_class = LossByClass(row);
    std::vector<Number> terms = by_class;
    for (size_t c = 0; c < row.size(); ++c) terms[c] = tape_.Sum({by_class[c]}, probabilities[c]);
    const auto largest = std::ranges::max_element(row, {}, [&](Number x) { return tape_[x]; });
    result_.correct += probabilities[largest - row.begin()];
    ++result_.weight;
    return Smoothed(tape_.Sum(terms), by_class);
  }

  Number Smoothed(Number loss, const std::vector<Number>& by_class) {
    const double smoothing = graph_.label_smoothing;
    return tape_.Sum({tape_.Sum({loss}, 1 - smoothing),
                      tape_.Sum(by_class, smoothing / static_cast<double>(by_class.size()))});
  }

  Number ElementLoss(Number output, double target) {
    if (graph_.loss == proto::Job::MSE) {
      const Number error = tape_.Minus(output, tape_.Make(target));
      return tape_.Times(error, error);
    }
    const Number yes = tape_.Log(tape_.Sigmoid(output));
    const Number no = tape_.Log(tape_.Sigmoid(tape_.Sum({output}, -1)));
    return tape_.Sum({tape_.Sum({yes}, -target), tape_.Sum({no}, target - 1)});
  }

  const Graph& graph_;
  const Batch& batch_;
  std::optional<Slice> training_;
  Tape tape_;
  std::vector<Value> values_;
  const Graph::Value* present_ = nullptr;
  std::vector<std::vector<Number>> tensors_;
  Result result_;
};

}  // namespace

Result Run(const Graph& graph, const std::vector<Numbers>& tensors, const Batch& batch,
           std::optional<Slice> training) {
  return Interpreter(graph, tensors, batch, training).Run();
}

}  // namespace tally::reference
