#include "tests/gpu/stand_in/convolution.h"

#include <vector>

namespace tally::cuda::stand_in {
namespace {

int64_t Area(std::array<int64_t, 2> extent) { return extent[0] * extent[1]; }

// A pixel of x, of w and of y that meet in a product, by Operand.
using Meeting = std::array<int64_t, 3>;

std::vector<Meeting> MeetingsOf(const Convolution& conv) {
  const auto& [x, w, how, y] = conv;
  std::vector<Meeting> meetings;
  for (int64_t out = 0; out < Area(y.extent); ++out) {
    for (int64_t tap = 0; tap < Area(w.extent); ++tap) {
      const int64_t row =
          out / y.extent[1] * how.stride[0] + tap / w.extent[1] * how.dilation[0] - how.padding[0];
      const int64_t column =
          out % y.extent[1] * how.stride[1] + tap % w.extent[1] * how.dilation[1] - how.padding[1];
      if (row >= 0 && row < x.extent[0] && column >= 0 && column < x.extent[1]) {
        meetings.push_back(
            {row * x.extent[1] + column, how.flips ? Area(w.extent) - 1 - tap : tap, out});
      }
    }
  }
  return meetings;
}

}  // namespace

bool Convolution::ShapesAgree() const {
  const auto fits = [&](int axis) {
    const int64_t reach = (w.extent[axis] - 1) * how.dilation[axis] + 1;
    return y.extent[axis] ==
           1 + (x.extent[axis] + 2 * how.padding[axis] - reach) / how.stride[axis];
  };
  return x.examples == y.examples && x.channels == w.inputs * how.groups &&
         w.outputs % how.groups == 0 && y.channels == w.outputs && fits(0) && fits(1);
}

int64_t Convolution::SizeOf(Operand operand) const {
  if (operand == kW) return w.outputs * w.inputs * Area(w.extent);
  const cudnnTensorStruct& tensor = operand == kX ? x : y;
  return tensor.examples * tensor.channels * Area(tensor.extent);
}

void Convolution::Compute(Operand result, std::array<const float*, 3> operands, Blend blend,
                          float* to) const {
  const int a = (result + 1) % 3;
  const int b = (result + 2) % 3;
  const std::vector<Meeting> meetings = MeetingsOf(*this);
  std::vector<double> sums(SizeOf(result));
  for (int64_t example = 0; example < x.examples; ++example) {
    for (int64_t filter = 0; filter < w.outputs * w.inputs; ++filter) {
      const int64_t group = filter / w.inputs / (w.outputs / how.groups);
      const Meeting planes{
          (example * x.channels + group * w.inputs + filter % w.inputs) * Area(x.extent),
          filter * Area(w.extent), (example * y.channels + filter / w.inputs) * Area(y.extent)};
      for (const Meeting& at : meetings) {
        sums[planes[result] + at[result]] += Factor(operands[a][planes[a] + at[a]], how.tf32) *
                                             Factor(operands[b][planes[b] + at[b]], how.tf32);
      }
    }
  }
  for (size_t i = 0; i < sums.size(); ++i) blend.Store(sums[i], to[i]);
}

}  // namespace tally::cuda::stand_in
