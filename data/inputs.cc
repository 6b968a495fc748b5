#include "data/inputs.h"

#include <algorithm>
#include <cmath>

#include "common/base/errors.h"
#include "data/augment.h"
#include "job/data_rules.h"

namespace tally {
namespace {

Shape WithoutOnes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

std::vector<float> PerChannel(const google::protobuf::RepeatedField<double>& values,
                              int64_t channels, float otherwise) {
  if (values.size() > 1) return {values.begin(), values.end()};
  std::vector<float> same(channels, values.empty() ? otherwise : static_cast<float>(values[0]));
  return same;
}

}  // namespace

Pipeline::Pipeline(const proto::Job& job, bool takes_bytes)
    : shape_{1, 1, 1},
      takes_bytes_(takes_bytes),
      seed_(DataSeed(job)),
      augment_(job.data().augment().begin(), job.data().augment().end()),
      mean_(PerChannel(job.data().normalize().mean(), InputShapeOf(job)[0], 0)),
      deviation_(PerChannel(job.data().normalize().std(), InputShapeOf(job)[0], 1)) {
  std::ranges::copy(InputShapeOf(job), shape_.begin());
}

void Pipeline::SizeForInput(Picture<float>& image) const {
  image.Resize(shape_[1], shape_[2], shape_[0]);
}

void Pipeline::Run(Picture<float>& image, std::optional<AugmentKey> key, float* destination) const {
  if (takes_bytes_) {
    for (float& value : image.values) value /= 255;
  }
  for (int64_t i = 0; key && i < std::ssize(augment_); ++i) {
    thread_local Picture<float> spare;
    const Random random(seed_, Random::Purpose::kAugment, {key->epoch, key->example, i});
    Augment(augment_[i], random, {takes_bytes_, mean_}, image, spare);
  }
  const size_t channels = mean_.size();
  for (size_t c = 0; c < channels; ++c) {
    for (size_t i = c; i < image.values.size(); i += channels) {
      destination[i] = (image.values[i] - mean_[c]) / deviation_[c];
    }
  }
}

absl::StatusOr<Inputs> Inputs::Open(Array array, std::optional<bool> channels_last,
                                    const proto::Job& job) {
  const Shape wanted = InputShapeOf(job);
  const Shape row(array.shape().begin() + 1, array.shape().end());
  const bool same_size = array.row_size() == Elements(wanted);
  if (same_size && wanted.size() == 1) return Inputs(std::move(array), false, job);
  if (same_size) {
    const auto fits = [&](const Shape& order) {
      return row.size() == 1 || WithoutOnes(row) == WithoutOnes(order);
    };
    const bool fits_first = fits(wanted);
    const bool fits_last = fits({wanted[1], wanted[2], wanted[0]});
    const bool is_last =
        channels_last.value_or(fits_last && (!fits_first || job.data().channels_last()));
    if (is_last ? fits_last : fits_first) return Inputs(std::move(array), is_last, job);
  }
  const bool is_saved = !job.model().graph().empty();
  return InputError("each example in ", array.path().string(), " has shape ", ShapeText(row),
                    is_saved ? ", but the saved model takes " : ", but 'model.input' is ",
                    ShapeText(wanted),
                    is_saved ? "; save it with an example of that shape, or change the data"
                             : "; change 'model.input', or the data");
}

absl::Status Inputs::Load(int64_t example, std::optional<int64_t> epoch, float* destination) const {
  thread_local Picture<float> image;
  pipeline_.SizeForInput(image);
  const int64_t pixels = image.height * image.width;
  if (channels_last_ || image.channels == 1 || pixels == 1) {
    array_.ReadRow(example, image.values.data());
  } else {
    array_.ReadRow(example, destination);
    for (int64_t c = 0; c < image.channels; ++c) {
      for (int64_t p = 0; p < pixels; ++p)
        image.values[p * image.channels + c] = destination[c * pixels + p];
    }
  }
  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (!array_.holds_bytes() && !std::ranges::all_of(image.values, is_finite)) {
    return InputError("example ", example, " (counting from 0) of ", array_.path().string(),
                      " holds NaN or infinity; remove or repair it");
  }
  pipeline_.Run(image,
                epoch ? std::optional<Pipeline::AugmentKey>({*epoch, example}) : std::nullopt,
                destination);
  return absl::OkStatus();
}

}  // namespace tally
