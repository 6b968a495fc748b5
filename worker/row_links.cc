#include "worker/row_links.h"

#include "common/base/errors.h"
#include "common/protocol/wire.h"

namespace tally {

void RowLinks::Pull(Version version, bool training, RowSet keys, Done done) {
  const auto pull = std::make_shared<Pulling>(std::move(keys), std::move(done));
  auto shares = RowShare::ByServer(tables_, pull->rows, servers());
  for (int shard = 0; shard < servers(); ++shard) {
    for (RowShare& share : shares[shard]) {
      if (share.empty()) continue;
      Outgoing outgoing{shard, {.data = share.EncodeKeys(pull->rows)}};
      proto::PullRows& label = *outgoing.message.header.mutable_pull_rows();
      label.set_request(++last_request_);
      label.set_version(version.value());
      label.set_training(training);
      Send(outgoing);
      requests_[last_request_] = {std::move(outgoing), std::move(share), pull};
      ++pull->missing;
    }
  }
  if (pull->missing == 0) pull->done(std::move(pull->rows));
}

void RowLinks::Push(Step step, const Gradient& gradient) {
  proto::Header header;
  proto::PushRows& label = *header.mutable_push_rows();
  label.set_step(step.value());
  label.set_slice(gradient.slice);
  Encode(gradient.totals, *label.mutable_totals());
  const auto shares = RowShare::ByServer(tables_, gradient.rows, servers());
  for (int shard = 0; shard < servers(); ++shard) {
    label.set_pieces(static_cast<int>(shares[shard].size()));
    for (int piece = 0; const RowShare& share : shares[shard]) {
      label.set_piece(piece++);
      Send(pushes_.emplace_back(shard,
                                Message{header, share.EncodeGradient(tables_, gradient.rows)}));
    }
  }
}

void RowLinks::Send(const Outgoing& outgoing) {
  Uplink& link = *links_[outgoing.shard];
  if (link.up()) link.Send(outgoing.message.data) = outgoing.message.header;
}

void RowLinks::OnLinkUp(int shard) {
  for (const Outgoing& push : pushes_) {
    if (push.shard == shard) Send(push);
  }
  for (const auto& [unused, request] : requests_) {
    if (request.outgoing.shard == shard) Send(request.outgoing);
  }
}

absl::Status RowLinks::OnPulled(int64_t request, const Payload& data) {
  const auto found = requests_.extract(request);
  if (!found || !found.mapped().pull->done) return absl::OkStatus();
  Pulling& pull = *found.mapped().pull;
  for (size_t i = 0; i < tables_.size(); ++i)
    pull.rows[i].values.resize(pull.rows[i].keys.size() * tables_[i].features());
  RETURN_IF_ERROR(found.mapped().share.DecodeValues(tables_, data, pull.rows));
  if (--pull.missing == 0) pull.done(std::move(pull.rows));
  return absl::OkStatus();
}

void RowLinks::OnGone(int64_t request) {
  const auto found = requests_.extract(request);
  if (found && found.mapped().pull->done)
    std::exchange(found.mapped().pull->done, nullptr)(std::nullopt);
}

void RowLinks::Close() {
  while (!requests_.empty()) OnGone(requests_.begin()->first);
}

}  // namespace tally
