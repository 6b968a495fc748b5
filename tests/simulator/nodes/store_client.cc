#include "tests/simulator/nodes/store_client.h"

namespace tally::simulator {

template <typename Request>
auto StoreClient::Send(Request request) -> decltype(request()) {
  const auto& [world, dice, store, faults] = context_;
  if (process_.outcome) return absl::UnavailableError("the process has ended");
  if (world.now() < faults.away_until) return absl::UnavailableError("the store is away");
  if (faults.one_in == 0 || !dice.OneIn(faults.one_in)) return request();

  const absl::Duration time =
      dice.UpTo(dice.Among({absl::Milliseconds(100), absl::Seconds(3), absl::Seconds(20)}));
  const auto arrive_later = [&] {
    context_.world.After(time, [request] { static_cast<void>(request().ok()); });
  };
  switch (dice.Below(7)) {
    case 0:
      world.Log(process_.name, "has a request fail");
      return absl::UnavailableError("slow down");
    case 1:
      world.Log(process_.name, "loses an answer");
      static_cast<void>(request().ok());
      return absl::UnavailableError("the connection broke");
    case 2:
      world.Log(process_.name, "has a request arrive late");
      arrive_later();
      return absl::UnavailableError("no answer in time");
    case 3:
      world.Log(process_.name, "has a request arrive twice");
      arrive_later();
      return request();
    case 4: {
      world.Log(process_.name, "gets a slow answer");
      auto answer = request();
      world.Block(process_, time);
      return answer;
    }
    case 5:
      world.Log(process_.name, "makes a slow request");
      world.Block(process_, time);
      return request();
    default:
      pause_();
      world.Block(process_, absl::Nanoseconds(1));
      return request();
  }
}

absl::StatusOr<std::vector<std::string>> StoreClient::List(const Path& folder) {
  return Send([=, this] { return store().List(folder); });
}

absl::StatusOr<ObjectStore::Object> StoreClient::Stat(const Path& file) {
  return Send([=, this] { return store().Stat(file); });
}

absl::StatusOr<std::string> StoreClient::Read(const Path& file, Range bytes) {
  return Send([=, this] { return store().Read(file, bytes); });
}

absl::Status StoreClient::Create(const Path& file, const std::string& bytes) {
  return Send([=, this] { return store().Create(file, bytes); });
}

absl::Status StoreClient::Replace(const Path& file, const std::string& bytes) {
  return Send([=, this] { return store().Replace(file, bytes); });
}

absl::Status StoreClient::Remove(const Path& file, const std::string& version) {
  return Send([=, this] { return store().Remove(file, version); });
}

absl::StatusOr<ObjectStore::Upload> StoreClient::BeginUpload(const Path& file) {
  return Send([=, this] { return store().BeginUpload(file); });
}

absl::StatusOr<std::string> StoreClient::UploadPart(const Upload& upload, int number,
                                                    const absl::Cord& bytes) {
  return Send([=, this] { return store().UploadPart(upload, number, bytes); });
}

absl::Status StoreClient::CompleteUpload(const Upload& upload,
                                         absl::Span<const std::string> receipts) {
  return Send([this, upload, receipts = std::vector(receipts.begin(), receipts.end())] {
    absl::Status status = store().CompleteUpload(upload, receipts);
    if (status.ok()) on_written(upload.file);
    return status;
  });
}

absl::Status StoreClient::AbortUpload(const Upload& upload) {
  return Send([=, this] { return store().AbortUpload(upload); });
}

absl::StatusOr<std::vector<ObjectStore::Upload>> StoreClient::ListUploads(const Path& folder) {
  return Send([=, this] { return store().ListUploads(folder); });
}

}  // namespace tally::simulator
