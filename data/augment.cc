#include "data/augment.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "common/base/range.h"
#include "common/numbers/portable_math.h"

namespace tally {
namespace {

using Image = Picture<float>;
using proto::Augmentation;

bool Holds(const Image& image, int64_t row, int64_t column) {
  return Range{0, image.height}.Contains(row) && Range{0, image.width}.Contains(column);
}

// Gives each pixel the value at `source(row, column)`, or 0 if that is outside.
template <typename Source>
void Move(Image& image, Image& spare, const Source& source) {
  for (int64_t row = 0; row < image.height; ++row) {
    for (int64_t column = 0; column < image.width; ++column) {
      const auto [y, x] = source(row, column);
      const bool inside = Holds(image, y, x);
      for (int64_t c = 0; c < image.channels; ++c)
        spare.At(row, column)[c] = inside ? image.At(y, x)[c] : 0;
    }
  }
  std::swap(image, spare);
}

void Flip(const Augmentation::Flip& flip, Draws draws, Image& image, Image& spare) {
  if (draws.Between(0, 1) >= flip.rate()) return;
  Move(image, spare, [&, vertical = flip.vertical()](int64_t row, int64_t column) {
    return vertical ? std::pair(image.height - 1 - row, column)
                    : std::pair(row, image.width - 1 - column);
  });
}

void Crop(int64_t padding, Draws draws, Image& image, Image& spare) {
  const int64_t down = draws.Below(2 * padding + 1) - padding;
  const int64_t across = draws.Below(2 * padding + 1) - padding;
  Move(image, spare,
       [&](int64_t row, int64_t column) { return std::pair(row + down, column + across); });
}

// As in torchvision, an image is left whole if ten pieces in a row do not fit it.
void ResizedCrop(const Augmentation::ResizedCrop& crop, Draws draws, Image& image, Image& spare) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = static_cast<double>(image.height * image.width) *
                        draws.Between(crop.scale(0), crop.scale(1));
    const double ratio =
        portable::Exp(draws.Between(portable::Log(crop.ratio(0)), portable::Log(crop.ratio(1))));
    const int64_t height = std::llround(std::sqrt(area / ratio));
    const int64_t width = std::llround(std::sqrt(area * ratio));
    if (!Holds(image, height - 1, width - 1)) continue;
    const Box box{static_cast<double>(draws.Below(image.height - height + 1)),
                  static_cast<double>(draws.Below(image.width - width + 1)),
                  static_cast<double>(height), static_cast<double>(width)};
    Resample(image, box, spare);
    return std::swap(image, spare);
  }
}

// Adds the value at a point between pixels to `to`, bilinearly.
void AddSample(const Image& image, double y, double x, float* to) {
  for (const double row : {std::floor(y), std::floor(y) + 1}) {
    for (const double column : {std::floor(x), std::floor(x) + 1}) {
      if (!Holds(image, static_cast<int64_t>(row), static_cast<int64_t>(column))) continue;
      const auto weight = static_cast<float>((1 - std::abs(y - row)) * (1 - std::abs(x - column)));
      const float* pixel = image.At(static_cast<int64_t>(row), static_cast<int64_t>(column));
      for (int64_t c = 0; c < image.channels; ++c) to[c] += weight * pixel[c];
    }
  }
}

void Rotate(double degrees, Draws draws, Image& image, Image& spare) {
  const double half_turns = draws.Between(-degrees, degrees) / 180;
  const double cos = portable::CosPi(half_turns);
  const double sin = portable::SinPi(half_turns);
  const double middle_y = static_cast<double>(image.height - 1) / 2;
  const double middle_x = static_cast<double>(image.width - 1) / 2;
  std::ranges::fill(spare.values, 0);
  for (int64_t row = 0; row < image.height; ++row) {
    for (int64_t column = 0; column < image.width; ++column) {
      const double y = static_cast<double>(row) - middle_y;
      const double x = static_cast<double>(column) - middle_x;
      AddSample(image, middle_y + cos * y + sin * x, middle_x + cos * x - sin * y,
                spare.At(row, column));
    }
  }
  std::swap(image, spare);
}

float MeanGrey(const Image& image) {
  const size_t stride = image.channels == 3 ? 3 : 1;
  double sum = 0;
  for (size_t i = 0; i < image.values.size(); i += stride) {
    sum += stride == 3 ? Luma(&image.values[i]) : image.values[i];
  }
  return static_cast<float>(sum * static_cast<double>(stride) /
                            static_cast<double>(image.values.size()));
}

void Jitter(const Augmentation::ColorJitter& jitter, Draws draws, bool bounded, Image& image) {
  const auto spread_from = [&](float center, double most) {
    const auto factor = static_cast<float>(draws.Between(1 - most, 1 + most));
    for (float& value : image.values) {
      value = center + factor * (value - center);
      if (bounded) value = std::clamp(value, 0.0F, 1.0F);
    }
  };
  if (jitter.brightness() > 0) spread_from(0, jitter.brightness());
  if (jitter.contrast() > 0) spread_from(MeanGrey(image), jitter.contrast());
}

void CutOut(int64_t size, Draws draws, absl::Span<const float> fill, Image& image) {
  const auto draw = [&](int64_t extent) {
    const int64_t start = draws.Below(extent) - size / 2;
    return Range{std::max<int64_t>(start, 0), std::min(start + size, extent)};
  };
  const Range rows = draw(image.height);
  const Range columns = draw(image.width);
  for (int64_t row = rows.lo; row < rows.hi; ++row) {
    for (int64_t column = columns.lo; column < columns.hi; ++column)
      std::ranges::copy(fill, image.At(row, column));
  }
}

}  // namespace

void Augment(const Augmentation& step, Random random, ValueScale scale, Image& image,
             Image& spare) {
  const Draws draws(random);
  spare.Resize(image.height, image.width, image.channels);
  switch (step.kind_case()) {
    case Augmentation::kRandomFlip:
      return Flip(step.random_flip(), draws, image, spare);
    case Augmentation::kRandomCrop:
      return Crop(step.random_crop().padding(), draws, image, spare);
    case Augmentation::kRandomResizedCrop:
      return ResizedCrop(step.random_resized_crop(), draws, image, spare);
    case Augmentation::kRandomRotation:
      return Rotate(step.random_rotation().degrees(), draws, image, spare);
    case Augmentation::kColorJitter:
      return Jitter(step.color_jitter(), draws, scale.bounded, image);
    case Augmentation::kCutout:
      return CutOut(step.cutout().size(), draws, scale.mean, image);
    case Augmentation::kMixup:
    case Augmentation::kCutmix:
    case Augmentation::KIND_NOT_SET:
      break;
  }
}

}  // namespace tally
