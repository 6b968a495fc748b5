#include "server/shard/version_store.h"

#include <algorithm>
#include <utility>

namespace tally {
namespace {

// A worker that died half way through a push leaves some chunks a step ahead, and the others
// still need that step's weights from them. Staleness adds to this.
constexpr int64_t kKeptVersions = 2;

}  // namespace

VersionStore::VersionStore(const ShardPlan& plan, ShardMemory& memory)
    : plan_(plan), memory_(memory), version_(plan.first_version - 1) {
  Begin();
  SetNextState(plan.first_state);
}

bool VersionStore::VisitExact(Version version, Visitor visit) const {
  return Visit(version, &Chunk::exact, visit);
}

bool VersionStore::VisitServed(Version version, Visitor visit) const {
  return Visit(version, &Chunk::served, visit);
}

bool VersionStore::Visit(Version version, Payload Chunk::* form, Visitor visit) const {
  const auto found = versions_.find(version);
  if (found == versions_.end()) return version > version_;
  for (size_t i = 0; i < plan_.chunks.size(); ++i) {
    const Payload& data = found->second.chunks[i].*form;
    if (!data.empty()) visit(plan_.chunks[i].id, data);
  }
  return true;
}

Floats VersionStore::PresentFloats(size_t index) const {
  const Floats& floats = versions_.at(version_).floats;
  return {floats, floats.get() + plan_.chunks[index].range.lo};
}

std::vector<Payload> VersionStore::Past(size_t index) const {
  std::vector<Payload> past;
  for (int back = 1; back <= plan_.staleness && !plan_.chunks[index].range.empty(); ++back)
    past.push_back(versions_.at(std::max(version_ - back, Version(0))).chunks[index].exact);
  return past;
}

void VersionStore::AddPast(Version version, size_t index, Chunk chunk) {
  EntryOf(version).chunks[index] = std::move(chunk);
}

void VersionStore::Begin() {
  if (!next_) next_ = memory_.NewVersion();
}

Floats VersionStore::NextFloats(size_t index) const {
  return {next_, next_.get() + plan_.chunks[index].range.lo};
}

void VersionStore::SetNextState(LoopState state) { EntryOf(version_ + 1).state = std::move(state); }

bool VersionStore::HasNext(size_t index) const {
  const auto found = versions_.find(version_ + 1);
  return found != versions_.end() && !found->second.chunks[index].exact.empty();
}

bool VersionStore::Publish(size_t index, Chunk chunk) {
  NextEntry().chunks[index] = std::move(chunk);
  return CountPublished();
}

bool VersionStore::PublishRows() {
  NextEntry();
  return CountPublished();
}

VersionStore::Entry& VersionStore::NextEntry() {
  versions_.erase(version_ + 1 - kKeptVersions - plan_.staleness);
  Entry& next = EntryOf(version_ + 1);
  next.floats = next_;
  return next;
}

bool VersionStore::CountPublished() {
  if (++published_ < plan_.chunks.size() + (plan_.layout.has_embeddings() ? 1 : 0)) return false;
  version_ = version_ + 1;
  published_ = 0;
  next_.reset();
  return true;
}

VersionStore::Entry& VersionStore::EntryOf(Version version) {
  Entry& entry = versions_[version];
  entry.chunks.resize(plan_.chunks.size());
  return entry;
}

}  // namespace tally
