#include "server/shard/shard_rows.h"

#include <cmath>
#include <limits>

#include "absl/strings/str_cat.h"
#include "common/numbers/sum_tree.h"
#include "common/protocol/wire.h"

namespace tally {
namespace {

constexpr int64_t kBuckets = EmbeddingTable::kBuckets;
// Fewer would not pay for a task. The number of stripes changes no bit.
constexpr int64_t kRowsForAStripe = 4096;
constexpr int64_t kMostStripes = 8;

}  // namespace

ShardRows::ShardRows(const ShardPlan& plan, std::vector<EmbeddingStore> stores, ShardTasks& tasks,
                     Observer& observer)
    : plan_(plan),
      stores_(std::move(stores)),
      tasks_(tasks),
      observer_(observer),
      version_(plan.first_version),
      updates_(plan.row_updates) {
  const Layout& layout = plan.layout;
  for (ChunkId id(layout.num_chunks()); id.value() < layout.num_first_chunks(); id = id + 1) {
    if (layout.OwnerOf(id, plan.servers) == plan.shard) missing_first_rows_.insert(id);
  }
}

absl::Status ShardRows::AddFirstRows(ChunkId chunk, const Payload& rows) {
  if (!plan_.layout.FitsFirst(chunk, rows.size()))
    return Malformed("a chunk does not fit the layout");
  if (missing_first_rows_.erase(chunk) == 0) return absl::OkStatus();
  const Layout::FirstRows& place = plan_.layout.first_rows(chunk);
  std::vector<float> scratch;
  stores_[place.table].AddFirstRows(place.keys, ReadFloats(rows, scratch));
  return absl::OkStatus();
}

void ShardRows::Begin(Step step) {
  slices_.assign(plan_.schedule.SlicesOf(step).count(), std::nullopt);
  first_missing_ = 0;
  figures_.clear();
  for (const EmbeddingStore& store : stores_) figures_.push_back(store.Describe());
}

void ShardRows::Push(int64_t slice, Totals totals, RowSet gradient) {
  if (slice < first_missing_ || slices_[slice]) return;
  slices_[slice] = {std::move(totals), std::move(gradient)};
  while (first_missing_ < std::ssize(slices_) && slices_[first_missing_]) ++first_missing_;
  if (first_missing_ == std::ssize(slices_)) StartSumming();
}

Range ShardRows::Stripe::BucketsOf(size_t table) const {
  const auto within = [&](int64_t bucket) {
    return std::clamp<int64_t>(bucket - static_cast<int64_t>(table) * kBuckets, 0, kBuckets);
  };
  return {within(buckets.lo), within(buckets.hi)};
}

std::vector<ShardRows::Stripe> ShardRows::Cut(const RowSet& sample, int64_t count) const {
  int64_t rows = 0;
  for (const KeyedRows& table : sample) rows += std::ssize(table.keys);
  std::vector<Stripe> stripes(rows == 0 ? 1 : count);
  int table = 0;
  int64_t passed = 0;
  for (int64_t i = 1; i < std::ssize(stripes); ++i) {
    const int64_t row = rows * i / count;
    while (passed + std::ssize(sample[table].keys) <= row)
      passed += std::ssize(sample[table++].keys);
    stripes[i - 1].buckets.hi = stripes[i].buckets.lo =
        table * kBuckets + stores_[table].table().BucketOf(sample[table].keys[row - passed]);
  }
  stripes.back().buckets.hi = std::ssize(stores_) * kBuckets;
  return stripes;
}

void ShardRows::StartSumming() {
  const auto slices = std::make_shared<const std::vector<std::optional<Slice>>>(std::move(slices_));
  int64_t rows = 0;
  std::vector<bool> has_gradient(stores_.size());
  for (const std::optional<Slice>& slice : *slices) {
    for (size_t i = 0; i < stores_.size(); ++i) {
      rows += std::ssize(slice->gradient[i].keys);
      if (slice->gradient[i].has_gradient) has_gradient[i] = true;
    }
  }
  const int64_t count = std::clamp<int64_t>(rows / kRowsForAStripe, 1, kMostStripes);
  const Sum sum{
      SumTree::Sum({0, std::ssize(*slices)}, [&](int64_t i) { return (*slices)[i]->totals; }),
      std::move(has_gradient),
      std::make_shared<std::vector<Stripe>>(Cut(slices->front()->gradient, count))};
  unfinished_stripes_ = static_cast<int>(sum.stripes->size());
  for (Stripe& stripe : *sum.stripes) {
    tasks_.Start(
        "add rows",
        [this, slices, &stripe]() -> absl::StatusOr<bool> {
          SumStripe(*slices, stripe);
          return true;
        },
        [this, sum](bool /*done*/) {
          if (--unfinished_stripes_ > 0) return;
          sum_ = sum;
          observer_.OnRowsSummed(plan_.AwaitsVerdict(version_) ? Measure(sum)
                                                               : std::vector<double>());
        });
  }
}

void ShardRows::SumStripe(const std::vector<std::optional<Slice>>& slices, Stripe& stripe) const {
  stripe.sum.resize(stores_.size());
  for (size_t index = 0; index < stores_.size(); ++index) {
    const Range buckets = stripe.BucketsOf(index);
    if (buckets.empty()) continue;
    const EmbeddingTable& table = stores_[index].table();
    const Key first = table.KeysOf(static_cast<int>(buckets.lo)).first;
    const Key last = table.KeysOf(static_cast<int>(buckets.hi - 1)).second;
    stripe.sum[index] = SumTree::Sum({0, std::ssize(slices)}, [&](int64_t slice) {
      return RowsBetween(slices[slice]->gradient[index], first, last);
    });
  }
}

std::vector<double> ShardRows::Measure(const Sum& sum) const {
  std::vector<double> squares(stores_.size() * kBuckets);
  for (const Stripe& stripe : *sum.stripes) {
    for (size_t index = 0; index < stores_.size(); ++index) {
      const EmbeddingTable& table = stores_[index].table();
      const KeyedRows& rows = stripe.sum[index];
      for (size_t i = 0; i < rows.keys.size(); ++i) {
        const float* row = &rows.values[i * table.features()];
        double own = 0;
        for (int64_t j = 0; j < table.features(); ++j) own += static_cast<double>(row[j]) * row[j];
        squares[index * kBuckets + table.BucketOf(rows.keys[i])] += own;
      }
    }
  }
  for (double& each : squares) {
    if (each != 0) each /= sum.totals.weight * sum.totals.weight;
    if (!std::isfinite(each)) each = std::numeric_limits<double>::quiet_NaN();
  }
  return squares;
}

void ShardRows::Apply(StepFactors factors, bool skip) {
  update_ = {*std::exchange(sum_, std::nullopt)};
  const Sum& sum = update_->sum;
  const OptimizerSettings& settings = plan_.optimizers[0];
  for (size_t index = 0; index < stores_.size(); ++index) {
    std::optional<RowRule>& rule = update_->rules.emplace_back();
    if (skip || sum.totals.nonfinite || !sum.has_gradient[index]) continue;
    const proto::EmbeddingTable& table = stores_[index].table().proto();
    Hyperparameters now = settings.At(table.group(), factors.step, factors.rate, sum.totals);
    now.update = ++updates_[index];
    rule.emplace(settings.OptionsOf(table.group()), now, factors.gradient / sum.totals.weight,
                 table.features());
  }
  StartUpdating();
}

void ShardRows::StartUpdating() {
  if (!update_ || readers_ > 0) return;
  const auto update = std::make_shared<const Update>(*std::exchange(update_, std::nullopt));
  is_updating_ = true;
  unfinished_stripes_ = static_cast<int>(update->sum.stripes->size());
  for (Stripe& stripe : *update->sum.stripes) {
    tasks_.Start(
        "apply rows",
        [this, update, &stripe]() -> absl::StatusOr<bool> {
          for (size_t i = 0; i < stores_.size(); ++i) {
            const std::optional<RowRule>& rule = update->rules[i];
            stores_[i].Expire(stripe.BucketsOf(i));
            stripe.updated.push_back(
                rule ? stores_[i].Update(std::exchange(stripe.sum[i], {}), *rule)
                     : EmbeddingStore::Updated());
          }
          return true;
        },
        [this, update](bool /*done*/) {
          if (--unfinished_stripes_ == 0) FinishUpdating(*update->sum.stripes);
        });
  }
}

void ShardRows::FinishUpdating(std::vector<Stripe>& stripes) {
  absl::Status finite;
  for (size_t index = 0; index < stores_.size(); ++index) {
    std::vector<EmbeddingStore::Updated> updates;
    updates.reserve(stripes.size());
    for (Stripe& stripe : stripes) updates.push_back(std::move(stripe.updated[index]));
    if (!std::ranges::all_of(updates, &EmbeddingStore::Updated::is_finite)) {
      finite.Update(absl::AbortedError(absl::StrCat(
          "embedding table '", stores_[index].table().name(), "' became NaN or infinite")));
    }
    stores_[index].FinishStep(std::move(updates));
  }
  // The step's own version stays readable, for the workers that look for the slice to blame.
  if (finite.ok()) version_ = version_ + 1;
  is_updating_ = false;
  StartReads();
  observer_.OnRowsUpdated(finite);
}

void ShardRows::EndReading() {
  --readers_;
  StartUpdating();
}

void ShardRows::StartReads() {
  if (is_updating_) return;
  for (auto& read : std::exchange(reads_, {}))
    read.first <= version_ ? read.second() : reads_.push_back(std::move(read));
}

}  // namespace tally
