#include "server/coordinator/final_models.h"

#include <algorithm>
#include <optional>

#include "common/base/errors.h"
#include "common/base/sha256.h"
#include "common/numbers/nonfinite.h"
#include "common/numbers/safetensors_encoder.h"
#include "server/store/outputs.h"

namespace tally {
namespace {

absl::Status WithRemedy(const absl::Status& error) {
  if (absl::IsNotFound(error)) return error;
  return absl::UnavailableError(
      absl::StrCat(error.message(), "; make room, and run the same command to resume"));
}

}  // namespace

// One part's model, or its average. Only disk tasks write it.
class FinalModels::Draft {
 public:
  Draft(const Plan& plan, int part, bool ema, SnapshotReader::Encoder encoder)
      : encoder_(std::move(encoder)),
        name_(plan.parts[part].name),
        checks_(plan.parts_end_alone && !ema),
        ema_(ema) {}

  const SafetensorsEncoder& encoder() const { return *encoder_; }
  bool ema() const { return ema_; }

  // Returns the digest after the last piece. That is empty, and comes at once, if a weight is NaN
  // or infinite: a part that may end alone has gone on with those, and no loss need have shown
  // them.
  absl::StatusOr<std::optional<std::string>> Append(RunStore& run, int piece,
                                                    absl::Span<const Payload> chunks) {
    RunStore& store = run.Variant(name_);
    const std::string_view file = ema_ ? RunStore::kEmaModel : RunStore::kModel;
    if (piece == 0) store.DiscardModelDraft(file);
    for (size_t i = 0; checks_ && i < chunks.size(); ++i) {
      if (!NonfiniteTensor(encoder_->layout(), encoder_->ChunksOf(piece)[i], chunks[i])) continue;
      store.DiscardModelDraft();
      return std::string();
    }
    const Payload bytes = encoder_->Encode(piece, chunks);
    hash_.Add(bytes);
    RETURN_IF_ERROR(store.AppendToModelDraft(bytes, file));
    return piece + 1 == encoder_->num_pieces() ? std::optional(hash_.Finish()) : std::nullopt;
  }

 private:
  const SnapshotReader::Encoder encoder_;
  const std::string name_;
  const bool checks_;
  const bool ema_;
  Sha256Stream hash_;
};

void FinalModels::Begin(PinnedModel model) {
  attempt_ = std::make_shared<Attempt>(std::move(model));
  DraftNextPart();
}

void FinalModels::DraftNextPart() {
  const auto has_no_model = [&](int part) {
    return job_.plan.has_variants &&
           training_.history()[part].state() == proto::VariantStatus::DIVERGED;
  };
  for (; !drafted() && has_no_model(attempt_->part); ++attempt_->part)
    attempt_->digests.emplace_back();
  if (job_.plan.job().has_ema()) attempt_->ema_digests.resize(attempt_->part);
  if (drafted()) return reader_.Unpin(attempt_->model.snapshot);
  BeginDraft(/*ema=*/false);
}

void FinalModels::BeginDraft(bool ema) {
  reader_.Open(
      attempt_->model.snapshot, attempt_->part, [this, ema](SnapshotReader::Encoder encoder) {
        CopyPiece(std::make_shared<Draft>(job_.plan, attempt_->part, ema, std::move(encoder)), 0);
      });
}

void FinalModels::CopyPiece(const std::shared_ptr<Draft>& draft, int piece) {
  const auto write = [this, draft, piece](std::vector<Payload> chunks) {
    out_.Start(
        {TaskKind::kDisk, "save model"},
        [&store = store_, draft, piece, chunks = std::move(chunks)] {
          return draft->Append(store, piece, chunks);
        },
        [this, draft, piece,
         attempt = attempt_](absl::StatusOr<std::optional<std::string>> digest) {
          if (attempt != attempt_) return;
          if (!digest.ok()) return on_end_(WithRemedy(digest.status()));
          *digest ? EndDraft(draft->ema(), **std::move(digest)) : CopyPiece(draft, piece + 1);
        });
  };
  reader_.Read(attempt_->model.snapshot, attempt_->part, draft->encoder(), piece, write,
               draft->ema());
}

void FinalModels::EndDraft(bool ema, std::string digest) {
  const bool average_follows = !ema && job_.plan.job().has_ema() && !digest.empty();
  (ema ? attempt_->ema_digests : attempt_->digests).push_back(std::move(digest));
  if (average_follows) return BeginDraft(/*ema=*/true);
  ++attempt_->part;
  DraftNextPart();
}

void FinalModels::Abandon() {
  if (!begun() || publishing_) return;
  reader_.Unpin(std::exchange(attempt_, nullptr)->model.snapshot);
  out_.Start(
      {TaskKind::kDisk, "discard model"},
      [&store = store_, &plan = job_.plan] {
        for (const Plan::Part& part : plan.parts) {
          for (const std::string_view file : {RunStore::kModel, RunStore::kEmaModel})
            store.Variant(part.name).DiscardModelDraft(file);
        }
        return true;
      },
      [](bool /*done*/) {});
}

void FinalModels::Publish(const proto::Manifest& checkpoint,
                          absl::FunctionRef<void(proto::JobStatus&)> describe) {
  publishing_ = true;
  for (int part = 0; part < job_.plan.num_parts(); ++part) {
    if (attempt_->digests[part].empty()) training_.Disqualify(part);
  }
  Outputs outputs{job_, training_.history(), attempt_->digests,
                  {},   checkpoint,          attempt_->ema_digests};
  describe(outputs.status);
  out_.Start(
      {TaskKind::kDisk, "save model"},
      [&store = store_, outputs = std::move(outputs)] { return outputs.Save(store); },
      [this](const absl::Status& status) { OnPublished(status); });
}

void FinalModels::OnPublished(const absl::Status& status) {
  if (!status.ok()) {
    publishing_ = false;
    return on_end_(WithRemedy(status));
  }
  published_ = true;
  on_end_(std::ranges::all_of(attempt_->digests, &std::string::empty)
              ? absl::AbortedError(
                    "every variant has diverged; lower 'optimizer.lr', or scale the data "
                    "with 'data.normalize'")
              : absl::OkStatus());
}

void FinalModels::Describe(proto::JobStatus& status) const {
  if (!published_) return;
  const std::vector<int> ranking = training_.history().Ranking();
  status.set_digest(attempt_->digests[ranking[0]]);
  if (job_.plan.job().has_ema()) status.set_ema_digest(attempt_->ema_digests[ranking[0]]);
  for (int place = 0; place < status.variants_size(); ++place)
    status.mutable_variants(place)->set_digest(attempt_->digests[ranking[place]]);
}

}  // namespace tally
