#include "cli/flags.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/errors.h"

namespace tally {

Path OutFolder(const Flags& flags) {
  if (!flags.out.empty()) return flags.out;
  if (flags.job.empty() && flags.shard == 0) {
    // The script, if the command has one.
    const auto is_script = [](const std::string& word) {
      return Path(word).has_extension() && Exists(word);
    };
    const auto words = flags.program | std::views::drop(1);
    const auto script = std::ranges::find_if(words, is_script);
    return "runs" / (script != words.end() ? Path(*script).stem() : "program");
  }
  return "runs" /
         (flags.shard > 0 ? Path(absl::StrCat("server-", flags.shard)) : Path(flags.job).stem());
}

Flags ForDaemon(Flags launcher) {
  Flags flags = std::move(launcher);
  flags.out = OutFolder(flags);
  flags.min_workers = std::max(flags.workers, 1);
  flags.linger = absl::ZeroDuration();
  flags.progress_bar = flags.program.empty();  // It would be in the way of a program's own output.
  flags.is_launched = true;
  flags.inherited.clear();
  flags.device = {};  // Each worker is given its share.
  return flags;
}

absl::StatusOr<Credentials> CredentialsOf(const Flags& flags) {
  Credentials credentials{.insecure = flags.insecure};
  if (!flags.tls.empty()) {
    ASSIGN_OR_RETURN(credentials.tls, Tls::Load(flags.tls));
  }
  if (!flags.token_file.empty()) {
    ASSIGN_OR_RETURN(credentials.token, ReadToken(flags.token_file));
  }
  return credentials;
}

}  // namespace tally
