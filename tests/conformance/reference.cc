#include "tests/conformance/reference.h"

#include <algorithm>
#include <cmath>
#include <functional>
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
    std::vector<Value> values;
    for (const Graph::Value& value : graph_.values) {
      const Value in = value.inputs.empty() ? Value() : values[value.inputs[0]];
      values.push_back(
          std::visit([&](const auto& op) { return Apply(op, in, value.dims); }, value.op));
    }
    for (const Number output : values.back().numbers) result_.outputs.push_back(tape_[output]);

    const Number loss = Loss(values.back());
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
      const int64_t row = out.row * window.stride[0] - window.padding[0] + tap / window.kernel[1];
      const int64_t column =
          out.column * window.stride[1] - window.padding[1] + tap % window.kernel[1];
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
      for (int64_t c = 0; c < in.dims.channels; ++c) {
        const int64_t filter =
            (p.channel * in.dims.channels + c) * op.window.kernel[0] * op.window.kernel[1];
        Slide(op.window, in, {p.example, c, p.row, p.column}, [&](Number x, int64_t tap) {
          terms.push_back(tape_.Times(x, tensors_[op.weight][filter + tap]));
        });
      }
      return tape_.Sum(terms);
    });
  }

  Value Apply(const op::MaxPool& op, const Value& in, Dims dims) {
    return Build(dims, [&](Position p) {
      std::vector<Number> under;
      Slide(op.window, in, p, [&](Number x, int64_t /*tap*/) { under.push_back(x); });
      return std::ranges::max(under, {}, [&](Number x) { return tape_[x]; });
    });
  }

  Value Apply(const op::BatchNorm& op, const Value& in, Dims dims) {
    std::vector<Number> mean = tensors_[op.running_mean];
    std::vector<Number> variance = tensors_[op.running_var];
    const auto count = static_cast<double>(batch_.size * dims.pixels());
    for (int64_t c = 0; training_ && c < dims.channels; ++c) {
      std::vector<Number> xs;
      for (int64_t i = 0; i < std::ssize(in.numbers); ++i) {
        if (i / dims.pixels() % dims.channels == c) xs.push_back(in.numbers[i]);
      }
      mean[c] = tape_.Sum(xs, 1 / count);
      for (Number& x : xs) x = tape_.Times(tape_.Minus(x, mean[c]), tape_.Minus(x, mean[c]));
      variance[c] = tape_.Sum(xs, 1 / count);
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
      const Number scale = tape_.Power(tape_.Sum({variance[p.channel], tape_.Make(op.eps)}), -0.5);
      const Number normal = tape_.Times(tape_.Minus(in.At(p), mean[p.channel]), scale);
      return tape_.Sum(
          {tape_.Times(normal, tensors_[op.weight][p.channel]), tensors_[op.bias][p.channel]});
    });
  }

  Value Apply(op::Activation op, const Value& in, Dims dims) {
    return Build(dims, [&](Position p) {
      const Number x = in.At(p);
      if (op.kind == op::Activation::Kind::kRelu) return tape_[x] > 0 ? x : tape_.Make(0);
      if (op.kind == op::Activation::Kind::kSigmoid) return tape_.Sigmoid(x);
      return tape_.Minus(tape_.Sum({tape_.Sigmoid(tape_.Sum({x}, 2))}, 2), tape_.Make(1));
    });
  }

  static Value Apply(op::Flatten /*op*/, const Value& in, Dims dims) { return {dims, in.numbers}; }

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
        const Number chosen = row[label];
        for (Number& x : row) x = tape_.Exp(x);
        losses.push_back(tape_.Minus(tape_.Log(tape_.Sum(row)), chosen));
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
    result_.weight = static_cast<double>(losses.size());
    return tape_.Sum(losses);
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
  std::vector<std::vector<Number>> tensors_;
  Result result_;
};

}  // namespace

Result Run(const Graph& graph, const std::vector<Numbers>& tensors, const Batch& batch,
           std::optional<Slice> training) {
  return Interpreter(graph, tensors, batch, training).Run();
}

}  // namespace tally::reference
