// The commands that write what a job starts from.

#include <algorithm>
#include <iostream>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "cli/commands.h"
#include "cluster/grpc/tls.h"
#include "common/base/errors.h"

namespace tally {
namespace {

constexpr std::string_view kStarter =
#include "cli/starter.yaml.inc"
    ;

// As a shell takes it for one word.
std::string ShellWord(const std::string& text) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("+,-./:=@_", c);
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  return absl::StrCat("'", absl::StrReplaceAll(Printable(text), {{"'", R"('\'')"}}), "'");
}

}  // namespace

Outcome Init(const Flags& flags) {
  Path path = flags.file.empty() ? "job.yaml" : flags.file;
  if (IsFolder(path) || !path.has_filename()) path /= "job.yaml";
  if (Exists(path)) return InputError(path.string(), " is already there; give another name");
  absl::Status written = path.has_parent_path() ? MakeFolder(path.parent_path()) : absl::OkStatus();
  if (written.ok()) written = WriteFile(path, absl::Cord(kStarter));
  if (!written.ok()) return InputError(written.message(), "; choose another place");
  std::cout << "wrote " << Printable(path.string()) << "; next: tally train "
            << ShellWord(path.string()) << " --http\n";
  return 0;
}

Outcome MakeCertificates(const Flags& flags) {
  const Path folder = flags.target;
  const bool is_new = !Tls::AnyIn(folder);
  if (is_new) {
    const absl::Status made = Tls::Create(folder, absl::Hours(24) * flags.days);
    if (!made.ok()) return InputError(made.message(), "; choose another folder");
  }
  const absl::StatusOr<Tls> tls = Tls::Load(folder);
  if (!tls.ok()) {
    const std::string_view fault = tls.status().message();
    return InputError(fault.substr(0, fault.rfind("; ")),
                      "; delete the files there, or choose another folder");
  }
  std::cout << (is_new ? "made" : "kept") << " the certificates in " << Printable(flags.target)
            << ", valid until " << DateText(tls->expiry) << "\n"
            << (is_new ? "" : "for new ones, delete them or choose another folder\n")
            << "copy the folder to every host, and add: --tls " << ShellWord(flags.target) << "\n";
  return 0;
}

}  // namespace tally
