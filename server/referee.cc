#include "server/referee.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/wire.h"

namespace tally {

absl::StatusOr<std::optional<proto::Verdict>> Referee::Add(const proto::Measured& measured,
                                                           absl::Span<const ChunkId> chunks) {
  if (measured.squares_size() != std::ssize(chunks)) return Malformed("a chunk is not measured");
  const Step step(measured.step());
  if (step < step_) return std::nullopt;
  if (std::exchange(step_, step) != step) std::ranges::fill(squares_, std::nullopt);
  for (int i = 0; i < measured.squares_size(); ++i)
    squares_[chunks[i].value()] = measured.squares(i);

  double sum = 0;
  for (const std::optional<double> squares : squares_) {
    if (!squares) return std::nullopt;
    sum += *squares;
  }
  proto::Verdict verdict;
  verdict.set_step(step.value());
  verdict.set_scale(1);
  if (!std::isfinite(sum)) {
    verdict.set_skip(job_.on_nonfinite() == proto::Job::SKIP);
  } else if (job_.optimizer().has_clip_grad_norm()) {
    // As in torch.nn.utils.clip_grad_norm_.
    verdict.set_scale(std::min(1.0, job_.optimizer().clip_grad_norm() / (std::sqrt(sum) + 1e-6)));
  }
  return verdict;
}

}  // namespace tally
