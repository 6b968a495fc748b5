#include "server/results/tensorboard_log.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/json.h"
#include "nlohmann/json.hpp"
#include "proto/tensorboard.pb.h"
#include "server/results/scalars.h"

namespace tally {
namespace {

constexpr std::string_view kPrefix = "events.out.tfevents.";
constexpr std::string_view kSuffix = ".tally";

template <typename Integer>
std::string LittleEndian(Integer value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// As a TFRecord has each of its two parts.
std::string WithChecksum(const std::string& bytes) {
  const auto crc = static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
  return bytes + LittleEndian<uint32_t>(std::rotr(crc, 15) + 0xa282ead8);
}

std::string Record(proto::TensorBoardEvent event, absl::Time now) {
  event.set_wall_time(absl::ToDoubleSeconds(now - absl::UnixEpoch()));
  const std::string bytes = event.SerializeAsString();
  return WithChecksum(LittleEndian<uint64_t>(bytes.size())) + WithChecksum(bytes);
}

proto::TensorBoardEvent EventOf(const Json& line) {
  proto::TensorBoardEvent event;
  if (!line.is_object()) return event;
  event.set_step(line.value("step", int64_t{0}));
  for (const auto& [name, value] : ScalarsOf(line)) {
    proto::TensorBoardEvent::Scalar& scalar = *event.mutable_summary()->add_scalars();
    scalar.set_tag(name);
    scalar.set_value(static_cast<float>(value));
  }
  return event;
}

}  // namespace

absl::Status TensorBoardLog::Add(const Payload& lines) {
  const absl::Time now = clock_();
  std::string records;
  if (file_.empty()) {
    Clear();
    if (lines.empty()) return absl::OkStatus();
    file_ = folder_ / absl::StrCat(kPrefix, absl::ToUnixSeconds(now), kSuffix);
    proto::TensorBoardEvent first;
    first.set_file_version("brain.Event:2");
    records = Record(first, now);
  }
  const std::string text(lines);
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    proto::TensorBoardEvent event = EventOf(Json::parse(line, nullptr, /*allow_exceptions=*/false));
    if (event.step() <= last_step_) continue;
    last_step_ = event.step();
    records += Record(std::move(event), now);
  }
  absl::Status status = disk_.Append(file_, Payload(records));
  if (!status.ok()) Clear();  // It may end in half a record.
  return status;
}

void TensorBoardLog::Clear() {
  file_.clear();
  last_step_ = 0;
  for (const std::string& name : disk_.List(folder_).value_or(std::vector<std::string>())) {
    if (name.starts_with(kPrefix) && name.ends_with(kSuffix)) disk_.Remove(folder_ / name);
  }
}

}  // namespace tally
