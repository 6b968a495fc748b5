#include "server/shard/row_service.h"

#include <optional>
#include <utility>

#include "common/base/errors.h"
#include "common/protocol/wire.h"

namespace tally {
namespace {

Payload ReadRows(ShardRows::Stores stores, Version version, bool training, const RowSet& keys) {
  int64_t floats = 0;
  for (size_t i = 0; i < stores.size(); ++i)
    floats += std::ssize(keys[i].keys) * stores[i].table().features();
  const Floats rows(new float[floats]);
  float* next = rows.get();
  for (size_t i = 0; i < stores.size(); ++i) {
    stores[i].Read(version, training, keys[i].keys, next);
    next += std::ssize(keys[i].keys) * stores[i].table().features();
  }
  return Share(rows, 0, floats);
}

}  // namespace

absl::Status RowService::OnPull(LinkId link, const proto::PullRows& pull, const Payload& data) {
  const Version version(pull.version());
  if (version < Version(0) || version > rows_.version() + 1)
    return Malformed(absl::StrCat("rows of version ", version, " are pulled at ", rows_.version()));
  ASSIGN_OR_RETURN(RowSet keys, decoder_.Keys(data));
  rows_.Read(
      version,
      [version, training = pull.training(), keys = std::move(keys)](ShardRows::Stores stores) {
        return ReadRows(stores, version, training, keys);
      },
      [&out = out_, &rows = rows_, link, pull](std::optional<Payload> found) {
        if (found)
          return out.Send(link, *std::move(found))
              .mutable_pulled_rows()
              ->set_request(pull.request());
        proto::Gone& gone = *out.Send(link).mutable_gone();
        gone.set_version(pull.version());
        gone.set_newest(rows.version().value());
        gone.set_request(pull.request());
      });
  return absl::OkStatus();
}

absl::Status RowService::OnPush(LinkId link, const proto::PushRows& push, Totals totals,
                                const Payload& data) {
  if (totals.changes && !plan_.takes_changes) return Malformed("only a program has changes");
  Unfinished& slice = unfinished_[link];
  const bool goes_on = slice.pieces > 0 && slice.step == push.step() && slice.slice == push.slice();
  if (!goes_on) slice = {push.step(), push.slice()};
  if (push.piece() != slice.pieces) return absl::OkStatus();  // A repeat.
  RETURN_IF_ERROR(decoder_.AddGradient(data, slice.gradient));
  if (++slice.pieces < push.pieces()) return absl::OkStatus();
  rows_.Push(push.slice(), std::move(totals), std::exchange(slice, {}).gradient);
  return absl::OkStatus();
}

}  // namespace tally
