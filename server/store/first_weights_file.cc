#include "server/store/first_weights_file.h"

#include "common/base/errors.h"
#include "common/numbers/floats.h"

namespace tally {

absl::Status FirstWeightsFile::Append(const Payload& floats) const {
  RETURN_IF_ERROR(disk_->MakeFolder(path_.parent_path()));
  return disk_->Append(path_, floats);
}

absl::StatusOr<Payload> FirstWeightsFile::Read(Range floats) const {
  const Floats read = AllocateUnalignedFloats(floats.size());
  RETURN_IF_ERROR(
      disk_->Read(path_, FloatBytes(floats.lo),
                  absl::MakeSpan(reinterpret_cast<char*>(read.get()), FloatBytes(floats.size()))));
  return Share(read, 0, floats.size());
}

}  // namespace tally
