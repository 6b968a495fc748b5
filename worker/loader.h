#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "common/machine.h"
#include "worker/workload.h"

namespace tally {

// Loads slices in tasks of their own, ahead of the lanes.
class Loader {
 public:
  Loader(Outbox& out, const Workload& workload, std::function<void(const absl::Status&)> on_error)
      : out_(out), workload_(workload), on_error_(std::move(on_error)) {}

  // How many slices to name to Prepare, if there are as many.
  size_t depth() const { return 4 * workload_.program.lanes.size(); }

  bool busy() const { return loading_ > 0; }

  // `upcoming` are the next slices, in ascending order, as they will be taken. Others are dropped.
  void Prepare(absl::Span<const SliceKey> upcoming);

  // Null if the slice is not loaded yet.
  std::unique_ptr<Batch> Take(SliceKey key);
  void Recycle(std::unique_ptr<Batch> batch) { spare_.push_back(std::move(batch)); }

 private:
  void StartLoading(SliceKey key);

  Outbox& out_;
  const Workload& workload_;
  std::function<void(const absl::Status&)> on_error_;
  std::map<SliceKey, std::unique_ptr<Batch>> batches_;  // Null while loading.
  std::vector<std::unique_ptr<Batch>> spare_;
  int loading_ = 0;
};

}  // namespace tally
