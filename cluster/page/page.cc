#include "cluster/page/page.h"

#include <filesystem>
#include <string_view>

#include "absl/strings/str_replace.h"
#include "common/base/json.h"
#include "common/storage/location.h"
#include "nlohmann/json.hpp"

namespace tally {
namespace {

constexpr std::string_view kHtml =
#include "cluster/page/page.html.inc"
    ;
constexpr std::string_view kStyle =
#include "cluster/page/page.css.inc"
    ;
constexpr std::string_view kScript =
#include "cluster/page/page.js.inc"
    ;

std::string NameOf(const Path& folder) { return Normalized(folder).filename().string(); }

}  // namespace

std::string PageHtml(const Path& folder, const proto::JobStatus& status, bool is_live) {
  const Json data = {{"name", NameOf(folder)}, {"live", is_live}, {"status", ToJson(status)}};
  // Without a '<', no name can end the element that holds the data.
  const std::string inert = absl::StrReplaceAll(JsonLine(data), {{"<", "\\u003c"}});
  return absl::StrReplaceAll(
      kHtml, {{"/* STYLE */", kStyle}, {"/* SCRIPT */", kScript}, {"/* DATA */", inert}});
}

}  // namespace tally
