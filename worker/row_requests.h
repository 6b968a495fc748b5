#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "common/base/ids.h"
#include "common/numbers/rows.h"

namespace tally {

// Takes an attached program's requests for rows to the worker's machine. A program names its keys
// only as it computes, so the task that waits for it cannot end to ask. Thread-safe.
class RowRequests {
 public:
  struct Request {
    Version version;
    bool training;
    RowSet keys;

    bool is_answered = false;
    std::optional<RowSet> rows;
  };

  // Waits for the answer. That is nothing if the version is gone, or once this is closed.
  std::optional<RowSet> Ask(Version version, bool training, RowSet keys);

  // For a task of the machine's: waits for the next request. Null once this is closed.
  std::shared_ptr<Request> Await();
  void Answer(Request& request, std::optional<RowSet> rows);
  void Close();

 private:
  std::mutex mutex_;
  std::condition_variable asked_;
  std::condition_variable answered_;
  std::deque<std::shared_ptr<Request>> waiting_;
  bool is_closed_ = false;
};

}  // namespace tally
