#include "common/numbers/embedding_table.h"

#include <cmath>
#include <numbers>

#include "absl/strings/strip.h"
#include "common/base/errors.h"
#include "common/base/range.h"
#include "common/base/sha256.h"
#include "common/numbers/random.h"

namespace tally {

Key KeyOfText(std::string_view id) {
  return static_cast<Key>(std::stoull(Sha256(id).substr(0, 2 * sizeof(Key)), nullptr, 16));
}

absl::Status EmbeddingTable::Check(const proto::EmbeddingTable& table) {
  static constexpr Range kSizes{0, int64_t{1} << 40};
  if (table.features() > kMaxFeatures) {
    return InputError("embedding table '", table.name(), "' passes the limit of ", kMaxFeatures,
                      " features; make its rows shorter");
  }
  const bool forgets = table.min_count() > 1 || table.expire_after_steps() > 0;
  if (table.features() < 1 || !kSizes.Contains(table.rows()) ||
      !kSizes.Contains(table.expire_after_steps()) ||
      !Range{0, kMaxCount + 1}.Contains(table.min_count()) || !std::isfinite(table.deviation()) ||
      (table.rows() > 0 && forgets)) {
    return InputError("embedding table '", table.name(), "' has impossible settings");
  }
  return absl::OkStatus();
}

EmbeddingTable::EmbeddingTable(proto::EmbeddingTable table, int index)
    : proto_(std::move(table)),
      index_(index),
      keys_in_bucket_(is_bounded() ? CeilDiv(proto_.rows(), kBuckets)
                                   : int64_t{1} << kBucketShift) {}

std::string EmbeddingTable::keys_name() const {
  return absl::StrCat(absl::StripSuffix(name(), "weight"), "keys");
}

std::pair<Key, Key> EmbeddingTable::KeysOf(int bucket) const {
  const Key first = (is_bounded() ? bucket : bucket - kBuckets / 2) * keys_in_bucket_;
  return {first, first + (keys_in_bucket_ - 1)};
}

void EmbeddingTable::DrawRow(Key key, float* row) const {
  const Random random(proto_.seed(), Random::Purpose::kRows, {index_, key});
  // Uniform values cost a tenth of normal ones, and every new key draws a row.
  const float spread = std::numbers::sqrt3_v<float> * proto_.deviation();
  for (int64_t i = 0; i < features(); ++i) row[i] = spread * (2 * random.Uniform(i) - 1);
}

}  // namespace tally
