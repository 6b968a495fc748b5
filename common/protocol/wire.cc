#include "common/protocol/wire.h"

#include <cmath>
#include <limits>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace tally {
namespace {

// Far beyond real use, and small enough that no count of examples overflows.
constexpr int64_t kMaxCount = int64_t{1} << 40;

}  // namespace

absl::Status CheckProtocol(const proto::Hello& hello) {
  // That of the first release. What a job file's workers say and hear is still the same.
  static constexpr int kOldestProtocol = 4;
  const int oldest = hello.has_shard() || hello.worker().has_plan() ? kProtocol : kOldestProtocol;
  if (hello.protocol() < oldest || hello.protocol() > kProtocol) {
    return absl::FailedPreconditionError(
        absl::StrCat("the server speaks protocol ", kProtocol, " and its peer ", hello.protocol(),
                     "; run the same release of tally on every host"));
  }
  return absl::OkStatus();
}

absl::Status Unexpected(const proto::Header& header) {
  const auto* kind = proto::Header::descriptor()->FindFieldByNumber(header.kind_case());
  return Malformed(kind == nullptr ? "it is of no known kind"
                                   : absl::StrCat("'", kind->name(), "' is out of place"));
}

absl::Status Malformed(std::string_view what) {
  return absl::OutOfRangeError(absl::StrCat("malformed message: ", what));
}

bool Overtakes(const proto::Header& message, const proto::Header& queued) {
  if (message.has_push() && queued.has_push()) {
    return message.push().step() == queued.push().step() &&
           message.push().chunk() < queued.push().chunk();
  }
  return message.has_chunk() && queued.has_chunk() &&
         message.chunk().version() == queued.chunk().version() &&
         message.chunk().chunk() < queued.chunk().chunk();
}

absl::Status Diverged(Step step, std::string_view symptom) {
  return absl::AbortedError(
      absl::StrCat("training diverged in step ", step + 1, ": ", symptom,
                   "; lower 'optimizer.lr', or scale the data with 'data.normalize'"));
}

std::string TablesAreFull(int shard, int64_t cap) {
  return absl::StrCat("the embedding tables have filled the ", Bytes(cap), " that server ", shard,
                      " has for them; add servers, or raise --embedding-memory");
}

bool Supersedes(const proto::ArithmeticClass& later, const proto::ArithmeticClass& earlier) {
  const bool is_of_cpus = earlier.version() > 0 || earlier.description().starts_with("cpu, oneDNN");
  return is_of_cpus && later.version() > earlier.version();
}

std::string DescribeClass(const proto::ArithmeticClass& arithmetic) {
  return Printable(absl::StrCat(arithmetic.hash().substr(0, 8), " (",
                                arithmetic.description().substr(0, 100), ")"));
}

void Encode(Range range, proto::Range& encoded) {
  encoded.set_lo(range.lo);
  encoded.set_hi(range.hi);
}

void Encode(Version version, ChunkId chunk, proto::Chunk& encoded) {
  encoded.set_version(version.value());
  encoded.set_chunk(chunk.value());
}

absl::StatusOr<Totals> Decode(const proto::Totals& totals) {
  if (totals.examples() < 1 || totals.examples() > kMaxCount || totals.weight() < 0 ||
      !std::isfinite(totals.weight()) || !std::isfinite(totals.loss()) ||
      !std::isfinite(totals.correct())) {
    return Malformed("its totals are impossible");
  }
  Totals decoded{totals.examples(), totals.loss(), totals.weight(), totals.correct()};
  decoded.nonfinite = totals.nonfinite();
  for (const proto::Totals::Absence& absence : totals.absent()) {
    if (absence.examples() < 1 || absence.examples() > totals.examples()) {
      return Malformed("a tensor is absent from an impossible number of examples");
    }
    decoded.absent[absence.tensor()] = absence.examples();
  }
  for (const auto& [name, metric] : totals.metrics()) {
    decoded.metrics[name] = {metric.sum(), metric.weight()};
  }
  if (totals.has_changes()) decoded.changes = std::make_shared<proto::Changes>(totals.changes());
  return decoded;
}

void Encode(const Totals& totals, proto::Totals& encoded) {
  encoded.set_examples(totals.examples);
  encoded.set_loss(totals.loss);
  encoded.set_weight(totals.weight);
  encoded.set_correct(totals.correct);
  encoded.set_nonfinite(totals.nonfinite);
  if (totals.changes) *encoded.mutable_changes() = *totals.changes;
  for (const auto& [tensor, examples] : totals.absent) {
    proto::Totals::Absence& absence = *encoded.add_absent();
    absence.set_tensor(tensor);
    absence.set_examples(examples);
  }
  for (const auto& [name, metric] : totals.metrics) {
    proto::Totals::Metric& entry = (*encoded.mutable_metrics())[name];
    entry.set_sum(metric.sum);
    entry.set_weight(metric.weight);
  }
}

absl::Status Decode(const proto::End& end) {
  return {static_cast<absl::StatusCode>(end.code()), end.message()};
}

absl::StatusOr<Schedule> MakeSchedule(const proto::Batch& batch, int64_t examples, int64_t steps) {
  const Range counts{1, kMaxCount};
  if (!counts.Contains(examples) || !counts.Contains(batch.global()) ||
      !counts.Contains(batch.slice()) || !Range{0, kMaxCount}.Contains(steps) ||
      CeilDiv(batch.global(), batch.slice()) > Schedule::kMaxSlicesPerStep) {
    return absl::InvalidArgumentError(
        "the job's batch or length is out of range; the limit is 2^40 steps");
  }
  return Schedule({examples, batch.global(), batch.slice(), steps});
}

}  // namespace tally
