#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace tally::attached {

// The fields that a program has sent and this release does not know. They are ignored, so that a
// newer client works, but not in silence, since one may be a misspelling. Thread-safe.
class UnknownFields {
 public:
  // Logs those that are new.
  void Report(const std::set<std::string>& fields,
              const std::function<void(const std::string&)>& log) {
    const std::scoped_lock lock(mutex_);
    for (const std::string& field : fields) {
      if (seen_.size() == kMostLogged || !seen_.insert(Quoted(field)).second) continue;
      log(absl::StrCat("warning: the program has sent the field ", Quoted(field),
                       ", which this release of tally does not know, and ignores"));
    }
  }

 private:
  static constexpr size_t kMostLogged = 100;

  std::mutex mutex_;
  std::set<std::string> seen_;
};

}  // namespace tally::attached
