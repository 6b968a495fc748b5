#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "common/storage/object_store.h"
#include "tests/simulator/world.h"

namespace tally::simulator {

// How the way to the store treats requests.
struct StoreFaults {
  absl::Time away_until = absl::InfinitePast();
  int64_t one_in = 0;  // Of the requests meet a fault; 0 for none.
};

// One process's requests to a store. Any may be slow, fail, lose its answer, or arrive late or
// twice; and the process may be paused just before any.
class StoreClient final : public ObjectStore {
 public:
  struct Context {
    World& world;
    Dice& dice;
    ObjectStore& store;
    const StoreFaults& faults;
  };

  StoreClient(Context context, World::Process& process, std::function<void()> pause)
      : context_(context), process_(process), pause_(std::move(pause)) {}

  // Is called whenever one of its uploads becomes a file.
  std::function<void(const Path&)> on_written = [](const Path& /*file*/) {};

  absl::StatusOr<std::vector<std::string>> List(const Path& folder) override;
  absl::StatusOr<Object> Stat(const Path& file) override;
  absl::StatusOr<std::string> Read(const Path& file, Range bytes) override;
  absl::Status Create(const Path& file, const std::string& bytes) override;
  absl::Status Replace(const Path& file, const std::string& bytes) override;
  absl::Status Remove(const Path& file, const std::string& version) override;
  absl::StatusOr<Upload> BeginUpload(const Path& file) override;
  absl::StatusOr<std::string> UploadPart(const Upload& upload, int number,
                                         const absl::Cord& bytes) override;
  absl::Status CompleteUpload(const Upload& upload,
                              absl::Span<const std::string> receipts) override;
  absl::Status AbortUpload(const Upload& upload) override;
  absl::StatusOr<std::vector<Upload>> ListUploads(const Path& folder) override;

 private:
  // `request` must own its arguments, since it may arrive after its caller has gone on.
  template <typename Request>
  auto Send(Request request) -> decltype(request());

  ObjectStore& store() const { return context_.store; }

  const Context context_;
  World::Process& process_;
  const std::function<void()> pause_;
};

}  // namespace tally::simulator
