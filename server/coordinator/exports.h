#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "common/numbers/layout.h"
#include "common/protocol/machine.h"

namespace tally {

// Gathers one version's chunks from the shards, and sends clients the safetensors files that they
// have asked for.
class Exports {
 public:
  struct Model {
    std::vector<Version>
        versions;  // By part. Those of a sweep may have stopped, or kept their best.
    std::vector<Payload> chunks;

    absl::Span<const Payload> ChunksOf(const Layout& layout, int part) const;
    Payload FileOf(const Layout& layout, int part) const;
  };

  // Keeps a reference to `layout`.
  Exports(Outbox& out, const Layout& layout) : out_(out), layout_(layout) {}

  void Add(LinkId client, int part) { clients_[client] = part; }
  void Forget(LinkId client) { clients_.erase(client); }
  bool anyone_waiting() const { return !clients_.empty(); }

  // Takes chunks that are labelled `label`.
  void Gather(Version label, std::vector<Version> versions);
  bool gathering() const { return !model_.chunks.empty(); }
  absl::Status OnChunk(const proto::Chunk& label, const Payload& data);
  void Abandon() { model_ = {}; }
  // Once all chunks have come.
  std::optional<Model> TakeModel();

  // These answer all who wait.
  void Send(const Model& model);
  void Refuse(const absl::Status& error);

 private:
  Outbox& out_;
  const Layout& layout_;
  std::map<LinkId, int> clients_;  // The part that each wants.
  Version label_;
  Model model_;
  int64_t missing_ = 0;
};

}  // namespace tally
