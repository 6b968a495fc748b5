#include "job/embedding_rules.h"

#include <algorithm>
#include <set>
#include <string_view>

#include "absl/strings/ascii.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "common/numbers/embedding_table.h"
#include "job/data_rules.h"
#include "job/preset_rules.h"

namespace tally {
namespace {

using Preset = proto::Model::Preset;

void CheckSettings(const proto::Embeddings& settings, const Checker& check) {
  // Matrix factorization adds one, for the bias.
  check.Whole(settings.features(), "features", 1, EmbeddingTable::kMaxFeatures - 1);
  check.That(settings.deviation() >= 0 && settings.deviation() <= 1e6, "deviation",
             "must be from 0 to 1e6, not ", settings.deviation());
  check.Whole(settings.min_count(), "min_count", 1, EmbeddingTable::kMaxCount);
  check.Whole(settings.expire_after_steps(), "expire_after_steps", 0);
  check.That(
      settings.separator().empty() || settings.pooling() != proto::Embeddings::POOLING_UNSPECIFIED,
      "separator", "is for lists; add 'pooling: mean' or 'pooling: sum'");
}

void CheckColumns(const proto::Job& job, const Checker& check) {
  const auto& ids = job.data().train().ids();
  std::set<std::string_view> seen;
  for (int i = 0; i < job.model().embeddings().columns_size(); ++i) {
    const proto::Embeddings& column = job.model().embeddings().columns(i);
    const Checker own = check.Within(absl::StrCat("columns[", i, "]"));
    own.Given(!column.name().empty(), "name", ids[0]);
    own.That(std::ranges::count(ids, column.name()) > 0, "name", Quoted(column.name()),
             " is not under 'data.train.ids'; add it there, or write it as it is there");
    own.That(seen.insert(column.name()).second, "name", "is given twice; remove one");
    own.That(column.columns().empty(), "columns", "cannot be nested; move these up");
    CheckSettings(EmbeddingsOf(job, column.name()), own);
  }
}

void CheckModel(const proto::Job& job, const Checker& check) {
  const proto::Model& model = job.model();
  const auto& ids = job.data().train().ids();
  check.That(model.file().empty(), "file",
             "a saved model takes no 'ids'; give 'layers', or train it from its script");
  check.That(model.init_from().empty(), "init_from",
             "does not load embedding tables; to go on from a run, give --from");
  if (!model.has_preset()) return;
  check.That(TakesIds(model), "preset", "takes no 'ids'; choose matrix_factorization or dlrm");
  check.That(model.preset().name() != Preset::MATRIX_FACTORIZATION || ids.size() == 2, "preset",
             "matrix_factorization takes 2 columns of 'ids', not ", ids.size(),
             "; for others, choose dlrm or give 'layers'");
  for (const std::string& column : ids) {
    check.That(EmbeddingsOf(job, column).features() == EmbeddingsOf(job, ids[0]).features(),
               "embeddings.columns",
               "this preset multiplies rows with each other; give all columns the same 'features'");
  }
}

}  // namespace

void ResolveEmbeddings(proto::Job& job, const Checker& check) {
  if (!HasIds(job)) {
    const std::string_view remedy =
        "needs columns of ids; add them, as in 'train: {table: ratings.csv, target: rating, ids: "
        "[user, item]}'";
    check.That(!job.model().has_embeddings(), "model.embeddings", remedy);
    return check.That(!TakesIds(job.model()), "model.preset", remedy);
  }
  const auto& ids = job.data().train().ids();
  check.That(ids.size() <= EmbeddingTable::kMaxTables, "data.train.ids", "the limit is ",
             EmbeddingTable::kMaxTables, " columns");
  check.That(std::set(ids.begin(), ids.end()).size() == static_cast<size_t>(ids.size()),
             "data.train.ids", "gives a column twice; remove one");

  proto::Embeddings& settings = *job.mutable_model()->mutable_embeddings();
  if (!settings.has_features()) settings.set_features(16);
  if (!settings.has_deviation()) settings.set_deviation(0.01);
  if (!settings.has_min_count()) settings.set_min_count(1);
  const Checker within = check.Within("model.embeddings");
  within.That(settings.name().empty(), "name", "goes under 'columns'; move it");
  within.That(settings.columns_size() <= ids.size(), "columns", "has more entries than 'ids'");
  if (ids.size() > EmbeddingTable::kMaxTables || settings.columns_size() > ids.size()) return;
  CheckSettings(settings, within);
  CheckColumns(job, within);
  CheckModel(job, check.Within("model"));
  check.That(!MixesExamples(job.data()), "data.augment", "cannot mix ids; remove it");
  CheckGoesWithEmbeddings(job, check);
}

proto::Embeddings EmbeddingsOf(const proto::Job& job, const std::string& column) {
  proto::Embeddings settings = job.model().embeddings();
  for (const proto::Embeddings& own : job.model().embeddings().columns()) {
    if (own.name() == column) settings.MergeFrom(own);
  }
  settings.clear_columns();
  return settings;
}

std::vector<IdLists> EmptyIdLists(const proto::Job& job) {
  std::vector<IdLists> lists;
  for (const std::string& column : job.data().train().ids())
    lists.push_back({.takes_mean = EmbeddingsOf(job, column).pooling() == proto::Embeddings::MEAN});
  return lists;
}

void CheckGoesWithEmbeddings(const proto::Job& job, const Checker& check) {
  const auto refuse = [&](bool is_given, std::string_view key, std::string_view instead) {
    check.That(!is_given, key,
               "does not go with embedding tables, since the servers keep only one copy of each; ",
               instead);
  };
  const std::string_view pick = "remove it, and set the job's length by the evaluations of a run";
  refuse(job.staleness() > 0, "staleness", "remove it");
  refuse(job.has_ema(), "ema", "remove it");
  refuse(job.has_patience(), "patience", pick);
  refuse(job.keep_best() != proto::Job::MEASURE_UNSPECIFIED, "keep_best", pick);
}

absl::Status CheckUpdatesRows(const proto::Optimizer& optimizer, double weight_decay) {
  using proto::Optimizer;
  std::string cause = absl::AsciiStrToLower(Optimizer::Kind_Name(optimizer.kind()));
  switch (optimizer.kind()) {
    case Optimizer::SGD:
    case Optimizer::ADAGRAD:
    case Optimizer::ROWWISE_ADAGRAD:
    case Optimizer::SPARSE_ADAM:
      if (optimizer.momentum() == 0 && weight_decay == 0) return absl::OkStatus();
      cause = weight_decay == 0 ? "momentum" : "weight_decay";
      break;
    default:
      break;
  }
  return InputError(
      cause,
      " would change every row of an embedding table in every step; tables take plain "
      "sgd, adagrad, rowwise_adagrad and sparse_adam");
}

}  // namespace tally
