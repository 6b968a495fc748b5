#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "common/protocol/machine.h"
#include "worker/workload.h"

namespace tally {

// Loads slices in tasks of their own, ahead of the lanes.
class Loader {
 public:
  Loader(Outbox& out, const Workload& workload, std::function<void(const absl::Status&)> on_error)
      : out_(out), workload_(workload), on_error_(std::move(on_error)) {}

  // How many slices to name to Prepare, if there are as many.
  size_t depth() const { return workload_.LoadDepth(); }

  bool busy() const { return loading_ > 0; }

  // `upcoming` are the next slices, in ascending order, as they will be taken. Others are dropped.
  void Prepare(absl::Span<const SliceKey> upcoming);

  // Null if the slice is not loaded yet. It stays for as long as it is upcoming, so that every part
  // of a sweep gets it. Drop it in the machine's own turn: its memory is then used again.
  std::shared_ptr<const Batch> Get(SliceKey key) const;

 private:
  void StartLoading(SliceKey key);

  Outbox& out_;
  const Workload& workload_;
  std::function<void(const absl::Status&)> on_error_;
  std::map<SliceKey, std::shared_ptr<Batch>> batches_;  // Null while loading.
  std::vector<std::shared_ptr<Batch>> all_;             // One that is held only here is spare.
  int loading_ = 0;
};

}  // namespace tally
