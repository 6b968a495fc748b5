#include "model/patterns.h"

#include <fnmatch.h>

#include <algorithm>

#include "common/base/errors.h"

namespace tally {
namespace {

bool Matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
         fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0;
}

}  // namespace

absl::StatusOr<std::vector<bool>> Pick(
    const google::protobuf::RepeatedPtrField<std::string>& patterns,
    absl::Span<const TensorNames> tensors) {
  std::vector<bool> picked(tensors.size());
  for (const std::string& text : patterns) {
    const bool drops = text.starts_with('!');
    const std::string pattern = text.substr(drops ? 1 : 0);
    bool matched = false;
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (!Matches(pattern, tensors[i].name) && !Matches(pattern, tensors[i].by_kind)) continue;
      picked[i] = !drops;
      matched = true;
    }
    if (!matched) {
      return InputError("'", pattern,
                        "' matches no parameter; without it, tally check lists the "
                        "layers' names and kinds");
    }
  }
  if (!patterns.empty() && std::ranges::count(picked, true) == 0) {
    return InputError("these patterns pick nothing; put \"*\" before one that starts with !");
  }
  return picked;
}

}  // namespace tally
