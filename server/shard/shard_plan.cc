#include "server/shard/shard_plan.h"

#include <algorithm>
#include <utility>

#include "common/base/errors.h"
#include "common/numbers/floats.h"
#include "common/protocol/intervals.h"
#include "common/protocol/wire.h"
#include "server/store/checkpoint_files.h"

namespace tally {

absl::StatusOr<ShardPlan> ShardPlan::Resolve(const proto::Setup& setup, int shard, int servers) {
  ASSIGN_OR_RETURN(const Layout layout, Layout::Parse(setup.layout()));
  ASSIGN_OR_RETURN(const Schedule schedule,
                   MakeSchedule(setup.batch(), setup.train_examples(), setup.steps()));
  if (shard >= layout.Owners(servers) || setup.stage() < 0 ||
      !Range{0, Schedule::kMaxStaleness + 1}.Contains(setup.staleness()) ||
      !Range{0, setup.steps() + 1}.Contains(setup.checkpoint().version())) {
    return Malformed("the shard has no chunk, or the job has no such version");
  }
  const std::vector<ChunkId> ids = layout.ChunksOf(shard, servers);
  ShardPlan plan{.shard = shard,
                 .servers = servers,
                 .layout = layout,
                 .schedule = schedule,
                 .first_version = Version(setup.checkpoint().version()),
                 .first_state = {setup.state().begin(), setup.state().end()},
                 .staleness = setup.staleness(),
                 .rounds_sums = setup.wire() == proto::Job::BF16,
                 .awaits_verdicts = setup.awaits_verdicts(),
                 .parts_end_alone = layout.num_parts() > 1,
                 .takes_changes = !setup.param_groups().empty(),
                 .bytes = FloatBytes(layout.SizeOfChunks(ids))};

  plan.measure_every.assign(setup.measure_every().begin(), setup.measure_every().end());
  plan.has_ema = setup.has_ema_decay();
  if ((setup.has_checkpoint() && !Fits(setup.rows(), layout)) ||
      (layout.has_embeddings() && (setup.optimizers().empty() || plan.staleness > 0))) {
    return Malformed("the embedding tables do not fit the job");
  }
  plan.row_updates.assign(setup.rows().updates().begin(), setup.rows().updates().end());
  plan.row_updates.resize(layout.embeddings().size());
  int64_t offset = 0;
  for (const ChunkId id : ids) {
    const Layout::Chunk& chunk = layout.chunk(id);
    const int64_t size = chunk.frozen ? 0 : chunk.range.size();
    plan.chunks.push_back({id, chunk.part, {offset, offset + size}});
    offset += size;
  }
  const auto ema_decay = setup.has_ema_decay() ? std::optional(setup.ema_decay()) : std::nullopt;
  for (const proto::Optimizer& optimizer : setup.optimizers()) {
    ASSIGN_OR_RETURN(plan.optimizers.emplace_back(),
                     OptimizerSettings::Resolve(optimizer, setup.param_groups(), ema_decay));
  }
  for (const proto::Tensor& tensor : layout.proto().tensors()) {
    if (tensor.part() >= std::ssize(plan.optimizers) ||
        !plan.optimizers[tensor.part()].Suits(tensor)) {
      return Malformed("a tensor is in no group of an optimizer");
    }
  }
  return plan;
}

bool ShardPlan::AwaitsVerdict(Step step) const {
  return awaits_verdicts || IsMultiple(step + 1, measure_every) ||
         (!measure_every.empty() && step + 1 == schedule.end());
}

absl::StatusOr<size_t> ShardPlan::IndexOf(ChunkId chunk) const {
  const auto found = std::ranges::lower_bound(chunks, chunk, {}, &Chunk::id);
  if (found != chunks.end() && found->id == chunk) return found - chunks.begin();
  return Malformed(absl::StrCat("server ", shard, " has no chunk ", chunk));
}

}  // namespace tally
