#include "job/data_rules.h"

#include <algorithm>
#include <initializer_list>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"
#include "common/storage/location.h"
#include "job/preset_rules.h"

namespace tally {
namespace {

using Split = proto::Data::Split;
using Interval = google::protobuf::RepeatedField<double>;

constexpr int kMaxAugmentations = 100;

void CheckTableFields(const Split& split, bool is_training, const Checker& check) {
  if (!split.table().empty()) {
    check.That(std::ranges::count(split.target(), "") == 0, "target",
               "is empty; give a column's name, or its place");
    return check.Given(!is_training || !split.target().empty(), "target", "price");
  }
  const std::string_view remedy = "goes with 'table'; remove it";
  check.That(split.decimal() == proto::Data::DECIMAL_UNSPECIFIED, "decimal", remedy);
  check.That(split.target().empty(), "target", "goes with 'table'; arrays take 'targets'");
  check.That(split.ignore().empty(), "ignore", remedy);
  check.That(split.categorical().empty(), "categorical", remedy);
  check.That(split.ids().empty(), "ids", remedy);
  check.That(!split.has_header(), "header", remedy);
  check.That(split.encoding().empty(), "encoding", remedy);
  check.That(split.sheet().empty(), "sheet", remedy);
}

void CheckSplit(Split& split, bool is_training, const Checker& check) {
  const bool has_arrays =
      !split.inputs().empty() || !split.targets().empty() || !split.npz().empty();
  check.That(split.table().empty() || split.targets().empty(), "targets",
             "is for arrays; a table takes 'target'");
  check.That(!is_training || !split.has_fraction(), "fraction", "goes under 'eval'; move it");
  const std::initializer_list<bool> forms = {has_arrays,
                                             !split.cifar10().empty(),
                                             !split.cifar100().empty(),
                                             !split.images().empty(),
                                             !split.table().empty(),
                                             !split.text().empty(),
                                             !split.tokens().empty(),
                                             split.has_fraction()};
  check.That(std::ranges::count(forms, true) == 1, "",
             "give exactly one of: 'inputs' with 'targets', 'table', 'images', 'cifar10', "
             "'cifar100', 'text', 'tokens'",
             is_training ? "" : ", 'fraction'");
  if (has_arrays) {
    check.Given(!split.inputs().empty(), "inputs", split.npz().empty() ? "x.npy" : "x_train");
    check.Given(!split.targets().empty(), "targets", split.npz().empty() ? "y.npy" : "y_train");
  }
  check.That(!split.has_fraction() || (split.fraction() > 0 && split.fraction() < 1), "fraction",
             "must be above 0 and below 1, not ", split.fraction());
  CheckTableFields(split, is_training, check);
  check.That(!IsUrl(split.images()), "images", "must be a folder; download and unpack it first");
  for (const std::string* location : LocationsOf(split)) CheckLocation(*location, "", check);
}

void CheckEvaluation(const Split& eval, const Split& train, const Checker& check) {
  check.That(eval.has_fraction() || eval.table().empty() == train.table().empty(), "",
             "must be a table if 'train' is one, and only then");
  const auto check_same = [&](const auto& here, const auto& there, std::string_view key) {
    check.That(here.empty() || std::ranges::equal(here, there), key,
               "differs from that of 'train', which holds for both; remove it");
  };
  check_same(eval.target(), train.target(), "target");
  check_same(eval.ignore(), train.ignore(), "ignore");
  check_same(eval.categorical(), train.categorical(), "categorical");
  check_same(eval.ids(), train.ids(), "ids");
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

void Resolve(proto::Augmentation::Flip& flip, const Checker& check) {
  if (!flip.has_rate()) flip.set_rate(0.5);
  flip.set_vertical(flip.vertical());
  check.Fraction(flip.rate(), "rate");
}

void Resolve(proto::Augmentation::Crop& crop, const Checker& check) {
  check.Given(crop.has_padding(), "padding", "4");
  check.Whole(crop.padding(), "padding", 0);
}

void Resolve(proto::Augmentation::ResizedCrop& crop, const Checker& check) {
  const auto resolve = [&](Interval& interval, std::string_view key,
                           std::initializer_list<double> usual, double most) {
    if (interval.empty()) interval.Add(usual.begin(), usual.end());
    check.That(interval.size() == 2 && interval[0] > 0 && interval[0] <= interval[1] &&
                   interval[1] <= most,
               key, "expected [least, most], both above 0 and at most ", most);
  };
  resolve(*crop.mutable_scale(), "scale", {0.08, 1}, 1);
  resolve(*crop.mutable_ratio(), "ratio", {3.0 / 4, 4.0 / 3}, 1000);
}

void Resolve(proto::Augmentation::Rotation& rotation, const Checker& check) {
  check.Given(rotation.has_degrees(), "degrees", "15");
  check.That(rotation.degrees() >= 0 && rotation.degrees() <= 180, "degrees",
             "must be from 0 to 180, not ", rotation.degrees());
}

void Resolve(proto::Augmentation::ColorJitter& jitter, const Checker& check) {
  check.Given(jitter.has_brightness() || jitter.has_contrast(), "brightness", "0.2");
  jitter.set_brightness(jitter.brightness());
  jitter.set_contrast(jitter.contrast());
  check.Fraction(jitter.brightness(), "brightness");
  check.Fraction(jitter.contrast(), "contrast");
}

void Resolve(proto::Augmentation::Cutout& cutout, const Checker& check) {
  check.Given(cutout.has_size(), "size", "8");
  check.Whole(cutout.size(), "size", 1);
}

void Resolve(proto::Augmentation::Mix& mix, const Checker& check) {
  if (!mix.has_alpha()) mix.set_alpha(1);
  if (!mix.has_rate()) mix.set_rate(1);
  check.That(mix.alpha() >= 1e-3 && mix.alpha() <= 1e3, "alpha", "must be from 0.001 to 1000, not ",
             mix.alpha());
  check.Fraction(mix.rate(), "rate");
}

void Resolve(proto::Augmentation& step, const Checker& check) {
  switch (step.kind_case()) {
    case proto::Augmentation::kRandomFlip:
      return Resolve(*step.mutable_random_flip(), check.Within("random_flip"));
    case proto::Augmentation::kRandomCrop:
      return Resolve(*step.mutable_random_crop(), check.Within("random_crop"));
    case proto::Augmentation::kRandomResizedCrop:
      return Resolve(*step.mutable_random_resized_crop(), check.Within("random_resized_crop"));
    case proto::Augmentation::kRandomRotation:
      return Resolve(*step.mutable_random_rotation(), check.Within("random_rotation"));
    case proto::Augmentation::kColorJitter:
      return Resolve(*step.mutable_color_jitter(), check.Within("color_jitter"));
    case proto::Augmentation::kCutout:
      return Resolve(*step.mutable_cutout(), check.Within("cutout"));
    case proto::Augmentation::kMixup:
      return Resolve(*step.mutable_mixup(), check.Within("mixup"));
    case proto::Augmentation::kCutmix:
      return Resolve(*step.mutable_cutmix(), check.Within("cutmix"));
    case proto::Augmentation::KIND_NOT_SET:
      return check.That(false, "", "the step is empty; name one, such as 'random_flip'");
  }
}

void ResolveAugmentations(proto::Data& data, bool has_images, const Checker& check) {
  const auto is_mixup = [](const proto::Augmentation& step) { return step.has_mixup(); };
  check.That(has_images || std::ranges::all_of(data.augment(), is_mixup), "augment",
             "is for images, but for mixup; it needs a 'model.input' of [channels, height, width]");
  check.That(data.augment_size() <= kMaxAugmentations, "augment", "the limit is ",
             kMaxAugmentations, " steps");
  std::set<proto::Augmentation::KindCase> mixes;
  for (int i = 0; i < data.augment_size(); ++i) {
    proto::Augmentation& step = *data.mutable_augment(i);
    const Checker here = check.Within(absl::StrCat("augment[", i, "]"));
    Resolve(step, here);
    if (IsMix(step)) {
      here.That(mixes.insert(step.kind_case()).second, "", "is listed twice; remove one");
    } else {
      here.That(mixes.empty(), "", "mixup and cutmix come last; move this step before them");
    }
  }
}

bool HasTokens(const Split& split) { return !split.text().empty() || !split.tokens().empty(); }

void CheckTokens(const proto::Job& job, const Checker& check) {
  const proto::Data& data = job.data();
  if (!IsLanguageModel(job.model())) {
    return check.That(!HasTokens(data.eval()), "eval",
                      "'text' and 'tokens' are for the presets gpt2 and llama");
  }
  const std::string_view remedy = "give 'train: {text: train.txt}' or 'train: {tokens: train.npy}'";
  check.That(HasTokens(data.train()), "", "a language model learns from tokens; ", remedy);
  check.That(!data.has_eval() || data.eval().has_fraction() || HasTokens(data.eval()), "eval",
             "a language model takes 'text', 'tokens' or 'fraction'");
  const std::string_view not_for_tokens = "is not for a language model; remove it";
  check.That(!data.has_normalize(), "normalize", not_for_tokens);
  check.That(data.augment().empty(), "augment", not_for_tokens);
  check.That(!data.channels_last(), "channels_last", not_for_tokens);
  check.That(data.balance() != proto::Data::CLASSES, "balance", not_for_tokens);
}

void CheckSources(proto::Data& data, const Checker& check) {
  if (!data.dataset().empty()) {
    return check.That(
        !data.has_train() && !data.has_eval(), "dataset",
        "a named data set brings its own 'train' and 'eval'; remove either it or them");
  }
  check.That(data.has_train(), "",
             "give 'dataset: fashion-mnist', 'train: {inputs: x.npy, targets: y.npy}' or "
             "'train: {table: houses.csv, target: price}'");
  CheckSplit(*data.mutable_train(), /*is_training=*/true, check.Within("train"));
  if (!data.has_eval()) return;
  CheckSplit(*data.mutable_eval(), /*is_training=*/false, check.Within("eval"));
  CheckEvaluation(data.eval(), data.train(), check.Within("eval"));
}

// Resolving links gives one name to a file however the job was reached.
std::filesystem::path WithoutLinks(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path resolved = std::filesystem::weakly_canonical(path, error);
  return error ? path : resolved;
}

absl::Status SetLocation(const std::filesystem::path& path, std::string& location) {
  location = path.string();
  if (Printable(location) == location) return absl::OkStatus();
  return InputError("the path ", location, " is not printable UTF-8; rename it");
}

}  // namespace

void CheckInput(const proto::Job& job, const Checker& check) {
  const Sizes& input = job.model().input();
  if (IsLanguageModel(job.model()))
    return check.That(input.empty(), "input", "a language model has its 'context'; remove it");
  check.That(!HasTokens(job.data().train()), "preset",
             "'text' and 'tokens' are for language models; write 'preset: {name: gpt2}' or llama");
  // It counts the columns besides any ids.
  const int64_t least = job.data().train().ids().empty() ? 1 : 0;
  for (const int64_t extent : input) check.Whole(extent, "input", least);
  if (!job.data().train().table().empty()) {
    return check.That(input.size() <= 1, "input", "a table's rows are flat; remove it");
  }
  check.Given(!input.empty(), "input", "[1, 28, 28]");
  check.That(input.size() == 1 || input.size() == 3, "input",
             "expected [features] or [channels, height, width], not ", ShapeText(input));
  const bool reads_images =
      !job.data().train().images().empty() || !job.data().eval().images().empty();
  check.That(!reads_images || (input.size() == 3 && (input[0] == 1 || input[0] == 3)), "input",
             "image files give [1, height, width] or [3, height, width], not ", ShapeText(input));
}

void ResolveData(proto::Job& job, const Checker& check) {
  proto::Data& data = *job.mutable_data();
  CheckTokens(job, check);
  CheckSources(data, check);
  if (!data.has_shuffle()) data.set_shuffle(true);
  if (!data.train().table().empty()) {
    check.That(!data.has_normalize(), "normalize", "a table is standardised already; remove it");
    check.That(data.train().target_size() <= 1 || job.loss() != proto::Job::CROSS_ENTROPY,
               "train.target",
               "cross_entropy learns one column; for several, write 'loss: mse', or "
               "'loss: binary_cross_entropy' if each has two classes");
  } else if (data.has_normalize() && !IsLanguageModel(job.model())) {
    Resolve(*data.mutable_normalize(), job.model().input(0), check.Within("normalize"));
  }
  if (data.balance() == proto::Data::CLASSES) {
    check.That(job.loss() != proto::Job::MSE, "balance",
               "needs classes, but 'loss: mse' learns numbers; remove it");
    check.That(data.shuffle(), "balance", "draws examples at random; remove 'shuffle: false'");
  }
  ResolveAugmentations(data, /*has_images=*/job.model().input_size() == 3, check);
}

std::vector<int64_t> InputShapeOf(const proto::Job& job) {
  if (IsLanguageModel(job.model())) return {job.model().preset().context()};
  return {job.model().input().begin(), job.model().input().end()};
}

bool MixesExamples(const proto::Data& data) { return std::ranges::any_of(data.augment(), IsMix); }

std::vector<std::string*> LocationsOf(Split& split) {
  std::vector<std::string*> locations = {split.mutable_npz(), split.mutable_images(),
                                         split.mutable_table(), split.mutable_text(),
                                         split.mutable_tokens()};
  if (split.npz().empty()) {
    locations.insert(locations.end(), {split.mutable_inputs(), split.mutable_targets()});
  }
  for (std::string& batch : *split.mutable_cifar10()) locations.push_back(&batch);
  for (std::string& batch : *split.mutable_cifar100()) locations.push_back(&batch);
  std::erase_if(locations, [](const std::string* location) { return location->empty(); });
  return locations;
}

void CheckLocation(std::string_view location, std::string_view key, const Checker& check) {
  const absl::Status parsed = IsUrl(location) ? ParseUrl(location).status() : absl::OkStatus();
  check.That(parsed.ok(), key, parsed.message());
}

absl::Status MakeAbsolute(const std::filesystem::path& folder, std::string& location) {
  if (location.empty() || IsUrl(location) || IsInBucket(location)) return absl::OkStatus();
  return SetLocation(WithoutLinks(folder / location), location);
}

absl::Status MakeAbsolute(const std::filesystem::path& folder, proto::Model& model) {
  std::string& location = *model.mutable_init_from();
  if (location.empty() || IsUrl(location) || IsInBucket(location)) return absl::OkStatus();
  const std::filesystem::path path = folder / location;
  return SetLocation(WithoutLinks(path.parent_path()) / path.filename(), location);
}

bool IsUrl(std::string_view location) {
  return absl::StartsWithIgnoreCase(location, "http://") ||
         absl::StartsWithIgnoreCase(location, "https://");
}

absl::StatusOr<CheckedUrl> ParseUrl(std::string_view location) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(location, absl::MaxSplits("#sha256=", 1));
  if (parts.second.size() != 64 || !std::ranges::all_of(parts.second, absl::ascii_isxdigit)) {
    return InputError(
        "a URL needs its file's checksum, so that every host gets the same data; "
        "write ",
        parts.first, "#sha256= and the 64 digits that sha256sum prints");
  }
  return CheckedUrl{parts.first, absl::AsciiStrToLower(parts.second)};
}

}  // namespace tally
