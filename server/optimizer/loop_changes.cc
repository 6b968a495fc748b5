#include "server/optimizer/loop_changes.h"

#include <algorithm>
#include <cstring>

#include "common/base/errors.h"
#include "common/base/text.h"
#include "common/numbers/floats.h"
#include "common/protocol/wire.h"
#include "proto/totals.pb.h"

namespace tally {

absl::Status CheckAgreement(const Totals& totals, const Layout& layout, Step step) {
  if (!totals.changes) return absl::OkStatus();
  if (totals.changes->has_on_number()) {
    return InputError("the slices of step ", step + 1, " leave different values in ",
                      Printable(totals.changes->on_number()),
                      "; compute it from job.step or job.epoch, and not from the batch, its loss "
                      "or a count of batches");
  }
  if (!totals.changes->has_on_tensor()) return absl::OkStatus();
  return InputError("the slices of step ", step + 1, " leave different values in the buffer '",
                    Printable(layout.tensor(totals.changes->on_tensor()).name()),
                    "', and integers have no mean; make the slice as large as the global batch, "
                    "or keep it as float32");
}

std::optional<double> SettingByHand(const Totals& totals, int group, std::string_view name) {
  if (!totals.changes) return std::nullopt;
  const auto& settings = totals.changes->settings();
  const auto found = settings.find(absl::StrCat("param_groups[", group, "].", name));
  return found == settings.end() ? std::nullopt : std::optional(found->second);
}

void ChangeIntegers(const Totals& totals, const Layout& layout, const Layout::Chunk& chunk,
                    float* new_weights) {
  if (!totals.changes || totals.nonfinite) return;
  for (const auto& [index, range] : chunk.segments) {
    const proto::Tensor& tensor = layout.tensor(index);
    char* const bytes = reinterpret_cast<char*>(new_weights + range.lo);
    if (tensor.frozen()) continue;
    if (tensor.role() == proto::Tensor::COUNTER && totals.Present(index) > 0) {
      uint64_t count = 0;  // It wraps, as PyTorch's would.
      std::memcpy(&count, bytes, sizeof count);
      count += static_cast<uint64_t>(totals.Increment(index)) - 1;
      std::memcpy(bytes, &count, sizeof count);
    }
    const auto found = totals.changes->writes().find(index);
    if (tensor.role() != proto::Tensor::DISCRETE || found == totals.changes->writes().end())
      continue;
    // In bytes, within the tensor.
    const int64_t segment = FloatBytes(chunk.range.lo + range.lo - tensor.offset());
    const int64_t start = std::clamp<int64_t>(found->second.offset(), 0, BytesOf(tensor));
    const int64_t lo = std::max(start, segment);
    const int64_t hi = std::min<int64_t>(start + std::ssize(found->second.data()),
                                         segment + FloatBytes(range.size()));
    if (lo < hi)
      std::copy_n(found->second.data().data() + lo - start, hi - lo, bytes + lo - segment);
  }
}

}  // namespace tally
