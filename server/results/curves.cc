#include "server/results/curves.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/base/json.h"
#include "common/base/range.h"
#include "nlohmann/json.hpp"
#include "server/results/scalars.h"

namespace tally {
namespace {

constexpr int kMostCurves = 8;
constexpr size_t kMostOthers = 24;
constexpr int64_t kMostPoints = 200;

// The stride is a power of two, so that the points which are shown stay as the run goes on.
std::vector<Json> ParseSome(const std::vector<std::string_view>& lines) {
  const size_t stride = std::bit_ceil<size_t>(CeilDiv(std::ssize(lines), kMostPoints));
  std::vector<Json> parsed;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i % stride != 0 && i + 1 != lines.size()) continue;
    parsed.push_back(Json::parse(lines[i], nullptr, /*allow_exceptions=*/false));
  }
  return parsed;
}

using Points = google::protobuf::RepeatedPtrField<proto::Curve::Point>;

// Those whose names begin with `prefix`.
void Trace(const std::vector<Json>& lines, std::string_view prefix,
           std::map<std::string, Points>& series) {
  for (const Json& line : lines) {
    for (const auto& [name, value] : ScalarsOf(line)) {
      if (!name.starts_with(prefix)) continue;
      proto::Curve::Point& point = *series[name].Add();
      point.set_step(line.value("step", int64_t{0}));
      point.set_value(value);
    }
  }
}

}  // namespace

proto::Curve CurveOf(const History& history) {
  const std::string text(history.Lines());
  std::vector<std::string_view> lines = absl::StrSplit(text, '\n', absl::SkipEmpty());
  std::map<std::string, Points> series;
  Trace(ParseSome(lines), "train/", series);
  std::erase_if(lines,
                [](std::string_view line) { return !absl::StrContains(line, R"("eval":{)"); });
  Trace(ParseSome(lines), "eval/", series);
  proto::Curve curve;
  *curve.mutable_loss() = series["train/loss"];
  *curve.mutable_eval_loss() = series["eval/loss"];
  *curve.mutable_accuracy() = series["eval/accuracy"];
  for (const char* name : {"train/loss", "train/epoch_loss", "eval/loss", "eval/accuracy"})
    series.erase(name);
  for (auto& [name, points] : series | std::views::take(kMostOthers)) {
    proto::Curve::Series& other = *curve.add_others();
    other.set_name(name);
    *other.mutable_points() = std::move(points);
  }
  return curve;
}

void AddCurves(const RunHistory& history, proto::JobStatus& status) {
  std::vector<int> parts = history.Ranking();
  parts.resize(std::min(history.size(), kMostCurves));
  std::ranges::sort(parts);  // So that they keep their colours when ranks change.
  for (const int part : parts) {
    proto::Curve& curve = *status.add_curves() = CurveOf(history[part]);
    curve.set_variant(history.NameOf(part));
  }
}

}  // namespace tally
