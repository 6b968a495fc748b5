#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/numbers/id_lists.h"
#include "job/checker.h"
#include "proto/job.pb.h"

namespace tally {

inline bool HasIds(const proto::Job& job) { return !job.data().train().ids().empty(); }

// Fills in the defaults of `model.embeddings`, and checks it against `ids` and the preset. `check`
// is that of the whole job.
void ResolveEmbeddings(proto::Job& job, const Checker& check);

// Those of one of a resolved job's `ids`.
proto::Embeddings EmbeddingsOf(const proto::Job& job, const std::string& column);

// For a batch without examples.
std::vector<IdLists> EmptyIdLists(const proto::Job& job);

// Refuses the settings of a job file or a program that would need a second copy of a table.
void CheckGoesWithEmbeddings(const proto::Job& job, const Checker& check);

// Refuses an optimizer that would change rows which a step has not touched.
absl::Status CheckUpdatesRows(const proto::Optimizer& optimizer, double weight_decay);

}  // namespace tally
