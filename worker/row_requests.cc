#include "worker/row_requests.h"

#include <utility>

namespace tally {

std::optional<RowSet> RowRequests::Ask(Version version, bool training, RowSet keys) {
  const auto request = std::make_shared<Request>(version, training, std::move(keys));
  std::unique_lock lock(mutex_);
  waiting_.push_back(request);
  asked_.notify_one();
  answered_.wait(lock, [&] { return request->is_answered || is_closed_; });
  return std::move(request->rows);
}

std::shared_ptr<RowRequests::Request> RowRequests::Await() {
  std::unique_lock lock(mutex_);
  asked_.wait(lock, [&] { return !waiting_.empty() || is_closed_; });
  if (is_closed_) return nullptr;
  std::shared_ptr<Request> request = std::move(waiting_.front());
  waiting_.pop_front();
  return request;
}

void RowRequests::Answer(Request& request, std::optional<RowSet> rows) {
  const std::scoped_lock lock(mutex_);
  request.rows = std::move(rows);
  request.is_answered = true;
  answered_.notify_all();
}

void RowRequests::Close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  asked_.notify_all();
  answered_.notify_all();
}

}  // namespace tally
