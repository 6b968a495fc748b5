#include "server/optimizer/gradient_clipper.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/protocol/wire.h"

namespace tally {

bool GradientClipper::needed() const {
  return std::ranges::any_of(plan_.parts, [](const Plan::Part& part) {
    return part.job.optimizer().has_clip_grad_norm() || part.job.on_nonfinite() == proto::Job::SKIP;
  });
}

absl::StatusOr<std::optional<proto::Verdict>> GradientClipper::Add(const proto::Measured& measured,
                                                                   int shard, int servers) {
  const std::vector<ChunkId> chunks = plan_.layout.ChunksOf(shard, servers);
  const std::vector<EmbeddingTable>& tables = plan_.layout.embeddings();
  constexpr int kBuckets = EmbeddingTable::kBuckets;
  if (measured.squares_size() != std::ssize(chunks) ||
      measured.row_squares_size() != std::ssize(tables) * kBuckets) {
    return Malformed("a chunk is not measured");
  }
  const Step step(measured.step());
  if (step < step_) return std::nullopt;
  if (std::exchange(step_, step) != step) {
    std::ranges::fill(squares_, std::nullopt);
    row_squares_.clear();
  }
  for (int i = 0; i < measured.squares_size(); ++i)
    squares_[chunks[i].value()] = measured.squares(i);
  if (!tables.empty()) {
    row_squares_[shard] = measured.row_squares();
    if (std::ssize(row_squares_) < servers) return std::nullopt;
  }

  proto::Verdict verdict;
  verdict.set_step(step.value());
  for (int part = 0; part < plan_.layout.num_parts(); ++part) {
    const Range own = plan_.layout.parts()[part].chunks;
    double sum = 0;
    for (const std::optional<double> squares :
         absl::MakeSpan(squares_).subspan(own.lo, own.size())) {
      if (!squares) return std::nullopt;
      sum += *squares;
    }
    for (int i = 0; i < measured.row_squares_size(); ++i)
      sum += row_squares_[tables[i / kBuckets].OwnerOf(i % kBuckets, servers)][i];
    const proto::Job& job = plan_.parts[part].job;
    proto::Verdict::Part& ruling = *verdict.add_parts();
    ruling.set_scale(1);
    norms_[part] = std::isfinite(sum) ? std::optional(std::sqrt(sum)) : std::nullopt;
    if (!std::isfinite(sum)) {
      ruling.set_skip(job.on_nonfinite() == proto::Job::SKIP);
    } else if (job.optimizer().has_clip_grad_norm()) {
      // As in torch.nn.utils.clip_grad_norm_.
      ruling.set_scale(std::min(1.0, job.optimizer().clip_grad_norm() / (std::sqrt(sum) + 1e-6)));
    }
  }
  return verdict;
}

}  // namespace tally
