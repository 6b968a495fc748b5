#include "server/store/parent_run.h"

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "common/base/errors.h"
#include "common/base/json.h"
#include "common/storage/buckets.h"
#include "common/storage/location.h"
#include "nlohmann/json.hpp"
#include "server/store/checksummed.h"
#include "server/store/inheritance.h"
#include "server/store/row_files.h"

namespace tally {
namespace {

// A parent that is running may prune this many checkpoints while they are being read.
constexpr int kMostRetries = 5;

std::string NameOf(const proto::Parent& parent) {
  return absl::StrCat(Printable(parent.folder()),
                      parent.has_step() ? absl::StrCat("@", parent.step()) : "");
}

absl::Status CannotStart(const proto::Parent& parent, const absl::Status& cause) {
  return Prefixed("cannot start from " + NameOf(parent), cause);
}

bool HoldsRun(const Path& folder, uint32_t run) {
  const auto found = CheckpointFiles(FileSystemOf(folder), folder).Find();
  return found.ok() && !found->manifests.empty() && found->manifests.back().id().run() == run;
}

absl::StatusOr<proto::Manifest> FindCheckpoint(const proto::Parent& parent) {
  ASSIGN_OR_RETURN(FoundCheckpoints found,
                   CheckpointFiles(FileSystemOf(parent.folder()), parent.folder()).Find());
  if (found.manifests.empty()) {
    return InputError(found.damage.empty() ? "it has no checkpoint" : found.damage.back(),
                      "; give the --out of a run's server 0, or to take only weights, load its "
                      "model.safetensors, as 'model.init_from' does");
  }
  if (!parent.has_step() && found.manifests.back().id().number() == found.last_number)
    return std::move(found.manifests.back());
  std::vector<int64_t> steps;
  for (proto::Manifest& manifest : found.manifests) {
    if (parent.has_step() && manifest.id().version() == parent.step()) return std::move(manifest);
    steps.push_back(manifest.id().version());
  }
  const std::string choice = absl::StrCat("choose from the steps ", absl::StrJoin(steps, ", "));
  if (!parent.has_step()) return InputError(found.damage.back(), "; with @STEP, ", choice);
  return InputError("it has no checkpoint of that step",
                    found.damage.empty() ? "" : ", and " + found.damage.back(), "; ", choice,
                    " (a job keeps more with 'checkpoint_every')");
}

// `is_readable` turns false if the error is the parent's.
absl::StatusOr<std::vector<std::string>> Copy(const proto::Manifest& parent, const Plan& plan,
                                              const proto::CheckpointId& id,
                                              const CheckpointFiles& to, bool& is_readable) {
  ASSIGN_OR_RETURN(Inheritance inheritance, Inheritance::Decide(parent, plan));
  const CheckpointFiles from(FileSystemOf(plan.message.parent().folder()),
                             plan.message.parent().folder());
  const auto read = [&](ChunkId chunk) {
    auto state = from.ReadChunk(parent.id(), parent.chunks(static_cast<int>(chunk.value())));
    is_readable = state.ok();
    return state;
  };
  ASSIGN_OR_RETURN(const std::vector<proto::StoredChunk> stored,
                   to.WritePiece(id, 0, plan.layout.num_chunks(), [&](int64_t index) {
                     return inheritance.Chunk(ChunkId(index), read);
                   }));
  proto::Manifest manifest;
  *manifest.mutable_id() = id;
  *manifest.mutable_plan() = plan.message;
  proto::Parent& recorded = *manifest.mutable_plan()->mutable_parent();
  recorded.set_step(id.version());
  recorded.set_run(parent.id().run());
  manifest.mutable_chunks()->Add(stored.begin(), stored.end());
  if (plan.layout.has_embeddings()) {
    ASSIGN_OR_RETURN(*manifest.mutable_rows(), CopyRows(from, parent, to, id, is_readable));
  }
  *manifest.mutable_history() = inheritance.history();
  manifest.set_at_rest(true);
  RETURN_IF_ERROR(to.Commit(manifest));

  std::vector<std::string> notes = {"starting from " + NameOf(recorded)};
  for (const std::string& note : inheritance.notes()) notes.push_back("from: " + note);
  return notes;
}

}  // namespace

absl::StatusOr<proto::Parent> ParseParent(std::string_view text) {
  proto::Parent parent;
  // A folder may have an @ in its name.
  if (const size_t at = text.rfind('@'); at != std::string_view::npos) {
    const std::string_view digits = text.substr(at + 1);
    int64_t step = 0;
    if (std::ranges::all_of(digits, absl::ascii_isdigit) && absl::SimpleAtoi(digits, &step)) {
      parent.set_step(step);
      text = text.substr(0, at);
    } else if (digits.find('/') == std::string_view::npos && !Exists(text)) {
      return InputError("--from takes RUN or RUN@STEP, and ", Quoted(digits), " is no step");
    }
  }
  if (text.empty()) return InputError("--from takes RUN or RUN@STEP; give the run's folder");
  parent.set_folder(Normalized(text).string());
  return parent;
}

std::optional<std::string> WhyNotFromParent(const proto::Plan& began, const proto::Plan& plan) {
  const proto::Parent& recorded = began.parent();
  const proto::Parent& wanted = plan.parent();
  if (!began.has_parent()) {
    if (!plan.has_parent()) return std::nullopt;
    return absl::StrCat("a run that did not start from ", NameOf(wanted));
  }
  if (plan.has_parent() && (!wanted.has_step() || wanted.step() == recorded.step()) &&
      (wanted.folder() == recorded.folder() || HoldsRun(wanted.folder(), recorded.run()))) {
    return std::nullopt;
  }
  return absl::StrCat("a run that started from another (to resume it, give --from ",
                      NameOf(recorded), ")");
}

absl::Status CheckParentIsElsewhere(const proto::Plan& plan, const Path& own_folder) {
  std::error_code ignored;
  const std::string& parent = plan.parent().folder();
  if (parent != Normalized(own_folder) && !std::filesystem::equivalent(parent, own_folder, ignored))
    return absl::OkStatus();
  return CannotStart(plan.parent(),
                     InputError("it is this run's own folder; choose another --out"));
}

absl::StatusOr<proto::Manifest> FindParentCheckpoint(const Plan& plan) {
  const proto::Parent& parent = plan.message.parent();
  absl::StatusOr<proto::Manifest> manifest = FindCheckpoint(parent);
  if (!manifest.ok()) return CannotStart(parent, manifest.status());
  if (const auto fits = Inheritance::Decide(*manifest, plan); !fits.ok())
    return CannotStart(parent, fits.status());
  return manifest;
}

absl::StatusOr<std::vector<std::string>> StartFromParent(proto::Manifest parent, const Plan& plan,
                                                         uint32_t run, const RunStore& store) {
  const proto::Parent& wanted = plan.message.parent();
  for (int retries = 0;; ++retries) {
    proto::Prune undo;
    proto::CheckpointId& id = *undo.mutable_failed();
    id.set_run(run);
    id.set_number(1);
    id.set_version(parent.id().version());
    bool is_readable = true;
    auto notes = Copy(parent, plan, id, store.checkpoints(), is_readable);
    if (notes.ok()) return notes;
    store.checkpoints().Prune(undo);
    if (is_readable) return CannotStart(wanted, notes.status());

    const int64_t tried = parent.id().number();
    ASSIGN_OR_RETURN(parent, FindParentCheckpoint(plan));
    if (parent.id().number() != tried && retries < kMostRetries) continue;
    return CannotStart(
        wanted, absl::DataLossError(absl::StrCat(
                    notes.status().message(),
                    "; gather all of its servers' checkpoints in that folder, or choose another "
                    "@STEP")));
  }
}

absl::Status SaveParent(const proto::Plan& began, RunStore& store) {
  if (began.has_parent())
    return store.Save(RunStore::kParent, Payload(ChecksummedJson(ToJson(began.parent()))));
  store.Remove(RunStore::kParent);
  return absl::OkStatus();
}

proto::Plan ReadParent(const Path& folder) {
  proto::Plan plan;
  const std::optional<Json> object =
      ParseChecksummedJson(FileSystemOf(folder).ReadAll(folder / RunStore::kParent).value_or(""));
  if (object && !FromJson(JsonLine(*object), *plan.mutable_parent()).ok()) plan.clear_parent();
  return plan;
}

}  // namespace tally
