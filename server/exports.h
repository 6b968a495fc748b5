#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "absl/status/status.h"
#include "common/layout.h"
#include "common/machine.h"

namespace tally {

// Gathers one version's chunks from the shards into a safetensors file, and sends that to the
// clients who have asked for it.
class Exports {
 public:
  struct Model {
    Version version;
    Payload file;
  };

  // Keeps a reference to `layout`.
  Exports(Outbox& out, const Layout& layout) : out_(out), layout_(layout) {}

  void Add(LinkId client) { clients_.insert(client); }
  void Forget(LinkId client) { clients_.erase(client); }
  bool anyone_waiting() const { return !clients_.empty(); }

  void Gather(Version version);
  bool gathering() const { return !chunks_.empty(); }
  absl::Status OnChunk(const proto::Chunk& label, const Payload& data);
  void Abandon() { chunks_.clear(); }
  // Once all chunks have come.
  std::optional<Model> TakeModel();

  // These answer all who wait.
  void Send(const Model& model);
  void Refuse(const absl::Status& error);

 private:
  Outbox& out_;
  const Layout& layout_;
  std::set<LinkId> clients_;

  Version version_;
  std::vector<Payload> chunks_;
  int64_t missing_ = 0;
};

}  // namespace tally
