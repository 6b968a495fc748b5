#include "server/store/journal.h"

#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "absl/crc/crc32c.h"
#include "common/base/errors.h"

namespace tally {
namespace {

struct RecordHeader {
  uint32_t size;
  uint32_t checksum;
};

uint32_t Checksum(uint32_t run, std::string_view bytes) {
  return static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t{run}, bytes));
}

}  // namespace

absl::StatusOr<std::vector<proto::Decision>> Journal::Read() {
  std::vector<proto::Decision> decisions;
  if (!disk_.Has(path_)) return decisions;
  ASSIGN_OR_RETURN(const std::string file, disk_.ReadAll(path_));
  for (std::string_view rest = file; rest.size() >= sizeof(RecordHeader);) {
    RecordHeader header{};
    std::memcpy(&header, rest.data(), sizeof header);
    const std::string_view bytes = rest.substr(sizeof header, header.size);
    proto::Decision decision;
    if (bytes.size() != header.size || Checksum(run_, bytes) != header.checksum ||
        !decision.ParseFromString(bytes)) {
      break;
    }
    decisions.push_back(std::move(decision));
    records_.Append(rest.substr(0, sizeof header + bytes.size()));
    rest.remove_prefix(sizeof header + bytes.size());
  }
  return decisions;
}

absl::Status Journal::Append(const proto::Decision& decision) {
  const std::string bytes = decision.SerializeAsString();
  const RecordHeader header{static_cast<uint32_t>(bytes.size()), Checksum(run_, bytes)};
  const Payload record(std::string(reinterpret_cast<const char*>(&header), sizeof header) + bytes);
  records_.Append(record);
  if (std::exchange(file_is_whole_, false)) {
    RETURN_IF_ERROR(disk_.Append(path_, record));
    RETURN_IF_ERROR(disk_.Sync(path_));
  } else {
    RETURN_IF_ERROR(disk_.Publish(path_, records_));
  }
  file_is_whole_ = true;
  return absl::OkStatus();
}

}  // namespace tally
