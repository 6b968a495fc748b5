#include "common/job_rules.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "common/errors.h"
#include "common/schedule.h"

namespace tally {
namespace {

using Sizes = google::protobuf::RepeatedField<int64_t>;

// Far beyond real use, and small enough that sums and pairwise products cannot overflow.
constexpr int64_t kMaxExtent = int64_t{1} << 30;
constexpr int kMaxLayers = 10'000;

// Checks the fields under one path, and remembers the first error.
class Checker {
 public:
  Checker(std::string path, absl::Status& first_error)
      : path_(std::move(path)), first_error_(first_error) {}

  Checker Within(std::string_view key) const { return {Field(key), first_error_}; }

  template <typename... Pieces>
  void That(bool holds, std::string_view key, const Pieces&... otherwise) const {
    if (!holds) first_error_.Update(FieldError(Field(key), otherwise...));
  }

  void Given(bool given, std::string_view key, std::string_view example) const {
    That(given, key, "missing; add it, as in '", key, ": ", example, "'");
  }

  void Whole(int64_t value, std::string_view key, int64_t least, int64_t most = kMaxExtent) const {
    That(value >= least, key, "must be at least ", least, ", not ", value);
    That(value <= most, key, "must be at most ", most, ", not ", value);
  }

  void NotNegative(double value, std::string_view key) const {
    That(value >= 0, key, "must not be negative, but is ", value);
  }

  void Fraction(double value, std::string_view key) const {
    That(value >= 0 && value <= 1, key, "must be from 0 to 1, not ", value);
  }

  // Makes `sizes` [height, width].
  void Pair(Sizes& sizes, std::string_view key, int64_t least) const {
    if (sizes.empty()) sizes.Add(least);
    if (sizes.size() == 1) sizes.Add(int64_t{sizes[0]});
    That(sizes.size() == 2, key, "expected one number, or [height, width]");
    for (const int64_t size : sizes) Whole(size, key, least);
  }

 private:
  std::string Field(std::string_view key) const {
    return absl::StrCat(path_, path_.empty() || key.empty() ? "" : ".", key);
  }

  std::string path_;
  absl::Status& first_error_;
};

void Resolve(proto::Layer::Linear& linear, const Checker& check) {
  check.Given(linear.has_features(), "features", "10");
  check.Whole(linear.features(), "features", 1);
  if (!linear.has_bias()) linear.set_bias(true);
}

template <typename Layer>
void ResolveWindow(Layer& layer, const Checker& check) {
  check.Given(!layer.kernel().empty(), "kernel", "3");
  check.Pair(*layer.mutable_kernel(), "kernel", 1);
  check.Pair(*layer.mutable_stride(), "stride", 1);
  check.Pair(*layer.mutable_padding(), "padding", 0);
}

void Resolve(proto::Layer::Conv& conv, const Checker& check) {
  check.Given(conv.has_channels(), "channels", "32");
  check.Whole(conv.channels(), "channels", 1);
  ResolveWindow(conv, check);
  if (!conv.has_bias()) conv.set_bias(true);
}

void Resolve(proto::Layer::MaxPool& pool, const Checker& check) {
  if (pool.stride().empty()) *pool.mutable_stride() = pool.kernel();
  ResolveWindow(pool, check);
  for (const int axis : {0, 1}) {
    check.That(pool.padding(axis) <= pool.kernel(axis) / 2, "padding",
               "must be at most half the kernel");
  }
}

void Resolve(proto::Layer::BatchNorm& norm, const Checker& check) {
  if (!norm.has_momentum()) norm.set_momentum(0.1);
  if (!norm.has_eps()) norm.set_eps(1e-5);
  check.Fraction(norm.momentum(), "momentum");
  check.That(norm.eps() > 0, "eps", "must be above 0");
}

void Resolve(proto::Layer::Dropout& dropout, const Checker& check) {
  if (!dropout.has_rate()) dropout.set_rate(0.5);
  check.That(dropout.rate() >= 0 && dropout.rate() < 1, "rate",
             "must be at least 0 and below 1, not ", dropout.rate());
}

void Resolve(proto::Layer& layer, const Checker& check) {
  check.That(layer.kind_case() != proto::Layer::KIND_NOT_SET, "",
             "the layer is empty; name one, such as 'relu'");
  if (layer.has_linear()) Resolve(*layer.mutable_linear(), check.Within("linear"));
  if (layer.has_conv()) Resolve(*layer.mutable_conv(), check.Within("conv"));
  if (layer.has_max_pool()) Resolve(*layer.mutable_max_pool(), check.Within("max_pool"));
  if (layer.has_batch_norm()) Resolve(*layer.mutable_batch_norm(), check.Within("batch_norm"));
  if (layer.has_dropout()) Resolve(*layer.mutable_dropout(), check.Within("dropout"));
}

void Resolve(proto::Model& model, const Checker& check) {
  check.Given(!model.input().empty(), "input", "[1, 28, 28]");
  check.That(model.input_size() == 1 || model.input_size() == 3, "input",
             "expected [features] or [channels, height, width], not ", ShapeText(model.input()));
  for (const int64_t extent : model.input()) check.Whole(extent, "input", 1);
  check.Given(!model.layers().empty(), "layers", "[linear: {features: 10}]");
  check.That(model.layers_size() <= kMaxLayers, "layers", "the limit is ", kMaxLayers, " layers");
  for (int i = 0; i < model.layers_size(); ++i) {
    Resolve(*model.mutable_layers(i), check.Within(absl::StrCat("layers[", i, "]")));
  }
}

void Check(const proto::Data::Split& split, const Checker& check) {
  check.Given(!split.inputs().empty(), "inputs", "x.npy");
  check.Given(!split.targets().empty(), "targets", "y.npy");
}

void Resolve(proto::Data::Normalize& normalize, int64_t channels, const Checker& check) {
  if (normalize.mean().empty()) normalize.add_mean(0);
  if (normalize.std().empty()) normalize.add_std(1);
  const auto check_length = [&](int length, std::string_view key) {
    check.That(length == 1 || length == channels, key, "has ", length,
               " values, but the model's input has ", Count(channels, "channel"),
               "; give one value, or one for each");
  };
  check_length(normalize.mean_size(), "mean");
  check_length(normalize.std_size(), "std");
  for (const double deviation : normalize.std()) {
    check.That(deviation > 0, "std", "must be above 0");
  }
}

void Resolve(proto::Data& data, int64_t channels, const Checker& check) {
  if (data.dataset().empty()) {
    check.That(data.has_train(), "",
               "give 'dataset: fashion-mnist', or 'train: {inputs: x.npy, targets: y.npy}'");
    Check(data.train(), check.Within("train"));
    if (data.has_eval()) Check(data.eval(), check.Within("eval"));
  } else {
    check.That(!data.has_train() && !data.has_eval(), "dataset",
               "a named data set brings its own 'train' and 'eval'; remove either it or them");
  }
  if (data.has_normalize()) Resolve(*data.mutable_normalize(), channels, check.Within("normalize"));
  if (!data.has_shuffle()) data.set_shuffle(true);
}

void Resolve(proto::Batch& batch, const Checker& check) {
  check.Given(batch.has_global(), "global", "128");
  check.Whole(batch.global(), "global", 1);
  if (!batch.has_slice()) batch.set_slice(std::min<int64_t>(32, batch.global()));
  check.Whole(batch.slice(), "slice", 1);
  check.That(batch.slice() <= batch.global(), "slice", "a slice of ", batch.slice(),
             " is larger than the global batch of ", batch.global(), "; lower it");
  check.That(batch.slice() < 1 || batch.slice() > kMaxExtent ||
                 batch.global() <= batch.slice() * Schedule::kMaxSlicesPerStep,
             "slice", "a step may have at most ", Schedule::kMaxSlicesPerStep, " slices; raise it");
  if (!batch.has_threads_per_slice()) batch.set_threads_per_slice(1);
  check.Whole(batch.threads_per_slice(), "threads_per_slice", 1, 256);
}

void ResolveSgd(proto::Optimizer& sgd, const Checker& check) {
  check.That(sgd.betas().empty(), "betas", "is for adam and adamw; sgd takes 'momentum'");
  check.That(!sgd.has_eps(), "eps", "is for adam and adamw; remove it");
  sgd.set_momentum(sgd.momentum());
  sgd.set_nesterov(sgd.nesterov());
  check.NotNegative(sgd.momentum(), "momentum");
  check.That(!sgd.nesterov() || sgd.momentum() > 0, "nesterov", "needs a 'momentum' above 0");
}

void ResolveAdam(proto::Optimizer& adam, const Checker& check) {
  check.That(!adam.has_momentum(), "momentum", "is for sgd; adam and adamw take 'betas'");
  check.That(!adam.has_nesterov(), "nesterov", "is for sgd; remove it");
  if (adam.betas().empty()) {
    adam.add_betas(0.9);
    adam.add_betas(0.999);
  }
  check.That(
      adam.betas_size() == 2 &&
          std::ranges::all_of(adam.betas(), [](double beta) { return beta >= 0 && beta < 1; }),
      "betas", "expected two numbers, each at least 0 and below 1, such as [0.9, 0.999]");
  if (!adam.has_eps()) adam.set_eps(1e-8);
  check.NotNegative(adam.eps(), "eps");
}

void Resolve(proto::Optimizer& optimizer, const Checker& check) {
  check.Given(optimizer.kind() != proto::Optimizer::KIND_UNSPECIFIED, "kind", "adamw");
  if (!optimizer.has_lr()) optimizer.set_lr(0.001);
  check.NotNegative(optimizer.lr(), "lr");
  if (!optimizer.has_weight_decay()) {
    optimizer.set_weight_decay(optimizer.kind() == proto::Optimizer::ADAMW ? 0.01 : 0);
  }
  check.NotNegative(optimizer.weight_decay(), "weight_decay");
  (optimizer.kind() == proto::Optimizer::SGD ? ResolveSgd : ResolveAdam)(optimizer, check);
}

}  // namespace

absl::Status ResolveJob(proto::Job& job) {
  absl::Status first_error;
  const Checker check("", first_error);
  job.set_seed(job.seed());
  job.set_tf32(job.tf32());
  if (job.cpu_isa() == proto::Job::CPU_ISA_UNSPECIFIED) job.set_cpu_isa(proto::Job::NATIVE);
  if (job.reproducible() == proto::Job::REPRODUCIBLE_UNSPECIFIED) {
    job.set_reproducible(proto::Job::WARN);
  }
  Resolve(*job.mutable_model(), check.Within("model"));
  RETURN_IF_ERROR(first_error);

  check.Given(job.loss() != proto::Job::LOSS_UNSPECIFIED, "loss", "cross_entropy");
  Resolve(*job.mutable_data(), job.model().input(0), check.Within("data"));
  Resolve(*job.mutable_batch(), check.Within("batch"));
  Resolve(*job.mutable_optimizer(), check.Within("optimizer"));
  if (job.has_steps()) {
    check.Whole(job.steps(), "steps", 0);
  } else {
    check.That(job.has_epochs(), "epochs", "missing; add 'epochs: 2' or 'steps: 500'");
    check.Whole(job.epochs(), "epochs", 1);
  }
  return first_error;
}

}  // namespace tally
