#include "server/results/curves.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/base/json.h"
#include "common/base/range.h"
#include "nlohmann/json.hpp"

namespace tally {
namespace {

constexpr int kMostCurves = 8;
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

void Trace(const std::vector<Json>& lines, const char* path,
           google::protobuf::RepeatedPtrField<proto::Curve::Point>& points) {
  const Json::json_pointer field(path);
  for (const Json& line : lines) {
    // A NaN has become null.
    if (!line.contains(field) || !line[field].is_number()) continue;
    proto::Curve::Point& point = *points.Add();
    point.set_step(line.value("step", int64_t{0}));
    point.set_value(line[field]);
  }
}

}  // namespace

proto::Curve CurveOf(const History& history) {
  const std::string text(history.Lines());
  std::vector<std::string_view> lines = absl::StrSplit(text, '\n', absl::SkipEmpty());
  proto::Curve curve;
  Trace(ParseSome(lines), "/loss", *curve.mutable_loss());
  std::erase_if(lines,
                [](std::string_view line) { return !absl::StrContains(line, R"("eval":{)"); });
  const std::vector<Json> evaluated = ParseSome(lines);
  Trace(evaluated, "/eval/loss", *curve.mutable_eval_loss());
  Trace(evaluated, "/eval/accuracy", *curve.mutable_accuracy());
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
