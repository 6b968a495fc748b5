#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/numbers/totals.h"
#include "server/embeddings/embedding_store.h"
#include "server/optimizer/optimizer.h"
#include "server/shard/shard_plan.h"
#include "server/shard/shard_tasks.h"

namespace tally {

// A shard's share of the embedding tables. It takes them through each step as if they were one more
// chunk: it collects the slices' gradients, adds them up in the sum tree's order, and applies the
// sum. Rows change in place, so it also keeps that last task apart from those that read.
class ShardRows {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    // The step's gradient is complete. If it awaits a verdict, `squares` are as in Measured.
    virtual void OnRowsSummed(std::vector<double> squares) = 0;
    // They have reached the next version, unless `finite` names a table that is not.
    virtual void OnRowsUpdated(const absl::Status& finite) = 0;
  };
  using Stores = absl::Span<const EmbeddingStore>;
  // Gets nothing if the version has been freed.
  template <typename Result>
  using Done = std::function<void(std::optional<Result>)>;

  // Keeps references to all but `stores`, which are empty and at the plan's first version.
  ShardRows(const ShardPlan& plan, std::vector<EmbeddingStore> stores, ShardTasks& tasks,
            Observer& observer);

  // Before the first step. Without a checkpoint, it takes the chunks of Layout::first_rows.
  absl::Status AddFirstRows(ChunkId chunk, const Payload& rows);
  bool has_first_rows() const { return missing_first_rows_.empty(); }
  // With one, a task fills these.
  absl::Span<EmbeddingStore> stores() { return absl::MakeSpan(stores_); }

  Version version() const { return version_; }
  const std::vector<int64_t>& updates() const { return updates_; }  // See StoredRows.
  // By table, as of the last Begin.
  const std::vector<proto::EmbeddingStatus>& figures() const { return figures_; }

  void Begin(Step step);
  // Drops a repeat.
  void Push(int64_t slice, Totals totals, RowSet gradient);
  int64_t FirstMissing() const { return first_missing_; }
  // From OnRowsSummed until Apply.
  bool is_summed() const { return sum_.has_value(); }
  // With `skip`, no row changes.
  void Apply(StepFactors factors, bool skip);

  // Runs `work` on the stores in a task, once they have reached the version.
  template <typename Work, typename Result = std::invoke_result_t<Work, Stores>>
  void Read(Version version, Work work, std::type_identity_t<Done<Result>> done) {
    reads_.emplace_back(
        version, [this, version, work = std::move(work), done = std::move(done)]() mutable {
          if (version < std::max(version_ - 1, plan_.first_version)) return done(std::nullopt);
          BeginReading();
          tasks_.Start(
              "read rows",
              [this, work = std::move(work)] { return absl::StatusOr<Result>(work(stores_)); },
              [this, done = std::move(done)](Result result) {
                done(std::move(result));
                EndReading();
              });
        });
    StartReads();
  }
  // For a task of the caller's that reads the newest version, while no step is being applied.
  void BeginReading() { ++readers_; }
  void EndReading();

 private:
  struct Slice {
    Totals totals;
    RowSet gradient;
  };
  // A long step is cut into stripes, each with tasks of its own.
  struct Stripe {
    // May be empty.
    Range BucketsOf(size_t table) const;

    Range buckets;  // Among all, table by table.
    RowSet sum;
    std::vector<EmbeddingStore::Updated> updated;  // By table.
  };
  struct Sum {
    Totals totals;
    std::vector<bool> has_gradient;  // By table.
    std::shared_ptr<std::vector<Stripe>> stripes;
  };
  struct Update {
    Sum sum;
    std::vector<std::optional<RowRule>> rules;  // By table; none if it is to stay as it is.
  };

  void StartSumming();
  // Into so many stripes, with about as many of its rows in each.
  std::vector<Stripe> Cut(const RowSet& sample, int64_t count) const;
  void SumStripe(const std::vector<std::optional<Slice>>& slices, Stripe& stripe) const;
  std::vector<double> Measure(const Sum& sum) const;
  void StartUpdating();
  void FinishUpdating(std::vector<Stripe>& stripes);
  void StartReads();

  const ShardPlan& plan_;
  std::vector<EmbeddingStore> stores_;
  ShardTasks& tasks_;
  Observer& observer_;
  std::set<ChunkId> missing_first_rows_;
  Version version_;
  std::vector<int64_t> updates_;
  std::vector<proto::EmbeddingStatus> figures_;

  std::vector<std::optional<Slice>> slices_;  // Until all have come.
  int64_t first_missing_ = 0;
  std::optional<Sum> sum_;
  std::optional<Update> update_;  // While it waits for the readers.
  int unfinished_stripes_ = 0;

  bool is_updating_ = false;
  int readers_ = 0;
  std::vector<std::pair<Version, std::function<void()>>> reads_;  // That wait.
};

}  // namespace tally
