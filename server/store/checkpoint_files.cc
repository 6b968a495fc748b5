#include "server/store/checkpoint_files.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/crc/crc32c.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/base/errors.h"
#include "common/protocol/schedule.h"
#include "server/store/frozen_files.h"

namespace tally {
namespace {

constexpr std::string_view kMagic = "TALLYCKP";
constexpr std::string_view kManifest = ".manifest";
constexpr std::string_view kRows = ".rows";
constexpr int kMaxMoments = 5;
constexpr size_t kBytesPerWrite = 8 << 20;

// What the names of a checkpoint's files begin with.
std::string Stem(const proto::CheckpointId& id) {
  return absl::StrFormat("%06d-step%d-%08x-%08x", id.number(), id.version(), id.run(),
                         id.generation());
}

std::optional<proto::CheckpointId> ParseName(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find('.'));
  const std::vector<std::string_view> fields = absl::StrSplit(stem, '-');
  int64_t number = 0;
  int64_t version = 0;
  uint32_t run = 0;
  uint32_t generation = 0;
  if (fields.size() != 4 || !absl::SimpleAtoi(fields[0], &number) ||
      !absl::SimpleAtoi(absl::StripPrefix(fields[1], "step"), &version) ||
      !absl::SimpleHexAtoi(fields[2], &run) || !absl::SimpleHexAtoi(fields[3], &generation)) {
    return std::nullopt;
  }
  proto::CheckpointId id;
  id.set_number(number);
  id.set_version(version);
  id.set_run(run);
  id.set_generation(generation);
  return Stem(id) == stem ? std::optional(id) : std::nullopt;
}

uint32_t Checksum(const Payload& bytes) {
  absl::crc32c_t crc{0};
  for (const std::string_view piece : bytes.Chunks()) crc = absl::ExtendCrc32c(crc, piece);
  return static_cast<uint32_t>(crc);
}

std::string Word(uint32_t value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

uint32_t TakeWord(std::string_view& bytes) {
  uint32_t value = 0;
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes.remove_prefix(sizeof value);
  return value;
}

Payload BytesOf(const ChunkState& chunk) {
  const auto floats = static_cast<int64_t>(chunk.weights.size() / sizeof(float));
  Payload bytes = chunk.weights;
  for (const Floats& moment : chunk.optimizer.moments) bytes.Append(Share(moment, 0, floats));
  bytes.Append(chunk.best);
  for (const Payload& version : chunk.past) bytes.Append(version);
  return bytes;
}

absl::Status Damaged(const Path& path) {
  return absl::DataLossError(absl::StrCat(path.string(), " is damaged"));
}

bool CoversItsLayout(const proto::Manifest& manifest) {
  const absl::StatusOr<Layout> layout = Layout::Parse(manifest.plan().layout());
  return layout.ok() && Fits(manifest.rows(), *layout) &&
         std::ranges::equal(layout->AllChunks(), manifest.chunks(),
                            [&](ChunkId id, const proto::StoredChunk& stored) {
                              return stored.chunk() == id.value() &&
                                     stored.floats() == layout->chunk(id).range.size();
                            });
}

absl::Span<char> BytesOf(const Floats& floats, int64_t count) {
  return absl::MakeSpan(reinterpret_cast<char*>(floats.get()), FloatBytes(count));
}

using FrozenPlaces = std::multimap<ChunkId, FrozenPlace>;

absl::StatusOr<Payload> ReadFrozenAt(const CheckpointFiles& files, const FrozenPlace& place,
                                     const proto::StoredChunk& stored) {
  const Path path = files.folder() / place.file;
  if (!Range{0, FloatBytes(Layout::kMaxSize)}.Contains(place.offset)) return Damaged(path);
  const Floats floats = AllocateUnalignedFloats(stored.floats());
  RETURN_IF_ERROR(files.disk().Read(path, place.offset, BytesOf(floats, stored.floats())));
  Payload weights = Share(floats, 0, stored.floats());
  if (Checksum(weights) != stored.crc32c()) return Damaged(path);
  return weights;
}

// The file that the manifest names may have been damaged since, and the chunk written to another.
absl::StatusOr<Payload> ReadFrozen(const CheckpointFiles& files, uint32_t run,
                                   const proto::StoredChunk& stored) {
  absl::StatusOr<Payload> named = ReadFrozenAt(files, {stored.file(), stored.offset()}, stored);
  if (named.ok()) return named;
  const FrozenPlaces places = FindFrozenChunks(files.disk(), files.folder(), run);
  for (auto [place, end] = places.equal_range(ChunkId(stored.chunk())); place != end; ++place) {
    if (auto other = ReadFrozenAt(files, place->second, stored); other.ok()) return other;
  }
  return named;
}

// Points `stored` to a copy of its chunk, if one is intact.
bool FindCopy(const CheckpointFiles& files, const FrozenPlaces& places,
              proto::StoredChunk& stored) {
  for (auto [place, end] = places.equal_range(ChunkId(stored.chunk())); place != end; ++place) {
    if (!ReadFrozenAt(files, place->second, stored).ok()) continue;
    stored.set_file(place->second.file);
    stored.set_offset(place->second.offset);
    return true;
  }
  return false;
}

// Named after the checkpoint, so that what a crash leaves is pruned with that.
Path FrozenScratch(const Path& folder, const proto::CheckpointId& id, int shard) {
  return folder / absl::StrCat(Stem(id), ".frozen", shard);
}

}  // namespace

bool Fits(const proto::StoredRows& rows, const Layout& layout) {
  const Range tables{0, std::ssize(layout.embeddings())};
  for (const proto::RowFile& file : rows.files()) {
    std::pair last(-1, 0);
    for (const proto::RowFile::Segment& segment : file.segments()) {
      const std::pair place(segment.table(), segment.bucket());
      if (std::exchange(last, place) >= place || !tables.Contains(segment.table()) ||
          !Range{0, EmbeddingTable::kBuckets}.Contains(segment.bucket())) {
        return false;
      }
    }
  }
  const auto is_count = [](int64_t steps) { return steps >= 0 && steps <= int64_t{1} << 40; };
  return rows.updates_size() == tables.size() && std::ranges::all_of(rows.updates(), is_count);
}

Path CheckpointFiles::StageFolder(const Path& run_folder, int stage) {
  return stage == 0 ? run_folder : run_folder / absl::StrCat("stage-", stage + 1);
}

CheckpointFiles CheckpointFiles::ForStage(int stage) const {
  return {*disk_, StageFolder(folder_.parent_path(), stage)};
}

Path CheckpointFiles::ManifestPath(const proto::CheckpointId& id) const {
  return folder_ / absl::StrCat(Stem(id), kManifest);
}

Path CheckpointFiles::PiecePath(const proto::CheckpointId& id, int shard) const {
  return folder_ / absl::StrCat(Stem(id), ".shard", shard);
}

Path CheckpointFiles::RowsPath(const proto::CheckpointId& id, int shard) const {
  return folder_ / absl::StrCat(Stem(id), kRows, shard);
}

absl::StatusOr<std::vector<proto::StoredChunk>> CheckpointFiles::WritePiece(
    const proto::CheckpointId& id, int shard, absl::Span<const ChunkState> chunks) const {
  return WritePiece(id, shard, std::ssize(chunks), [&](int64_t i) { return chunks[i]; });
}

absl::StatusOr<std::vector<proto::StoredChunk>> CheckpointFiles::WritePiece(
    const proto::CheckpointId& id, int shard, int64_t count,
    absl::FunctionRef<absl::StatusOr<ChunkState>(int64_t)> chunk_at) const {
  const Path path = PiecePath(id, shard);
  RETURN_IF_ERROR(disk_->MakeFolder(folder_));
  disk_->DiscardDraft(path);
  absl::Cleanup discard = [&] { disk_->DiscardDraft(path); };
  std::vector<proto::StoredChunk> index;
  int64_t offset = 0;
  Payload unwritten;
  std::optional<FrozenPlaces> copies;
  FrozenFileWriter frozen(*disk_, FrozenScratch(folder_, id, shard), id.run());
  std::vector<int64_t> newly_frozen;
  for (int64_t i = 0; i < count; ++i) {
    ASSIGN_OR_RETURN(ChunkState chunk, chunk_at(i));
    if (chunk.frozen) {
      chunk.optimizer.moments.clear();
      chunk.best.Clear();
      chunk.past.clear();
    }
    const Payload bytes = BytesOf(chunk);
    proto::StoredChunk& stored = index.emplace_back();
    stored.set_chunk(chunk.id.value());
    stored.set_floats(static_cast<int64_t>(chunk.weights.size() / sizeof(float)));
    stored.set_moments(static_cast<int>(chunk.optimizer.moments.size()));
    stored.mutable_updates()->Add(chunk.optimizer.updates.begin(), chunk.optimizer.updates.end());
    stored.mutable_scalars()->Add(chunk.optimizer.scalars.begin(), chunk.optimizer.scalars.end());
    stored.set_shard(shard);
    stored.set_has_best(!chunk.best.empty());
    stored.set_past(static_cast<int>(chunk.past.size()));
    stored.set_crc32c(Checksum(bytes));
    if (chunk.frozen && !copies) copies = FindFrozenChunks(*disk_, folder_, id.run());
    if (!chunk.frozen) {
      stored.set_offset(std::exchange(offset, offset + static_cast<int64_t>(bytes.size())));
      unwritten.Append(bytes);
    } else if (!FindCopy(*this, *copies, stored)) {
      ASSIGN_OR_RETURN(const int64_t place, frozen.Add(chunk.id, bytes, stored.crc32c()));
      stored.set_offset(place);
      newly_frozen.push_back(i);
    }
    if (unwritten.size() >= kBytesPerWrite || i + 1 == count)
      RETURN_IF_ERROR(disk_->AppendToDraft(path, std::exchange(unwritten, {})));
  }
  ASSIGN_OR_RETURN(const std::string file, frozen.Publish());
  for (const int64_t i : newly_frozen) index[i].set_file(file);
  std::move(discard).Cancel();
  RETURN_IF_ERROR(disk_->PublishDraft(path));
  return index;
}

absl::Status CheckpointFiles::Commit(const proto::Manifest& manifest) const {
  // Releases that know no embedding tables can still read the checkpoints that have none.
  const uint32_t format = manifest.has_rows() ? kFormat : 2;
  Payload file(Word(format) + manifest.SerializeAsString());
  file.Prepend(absl::StrCat(kMagic, Word(Checksum(file))));
  return disk_->Publish(ManifestPath(manifest.id()), file);
}

void CheckpointFiles::Prune(const proto::Prune& prune) const {
  const auto is_wanted = [&](const std::string& name) {
    const std::optional<proto::CheckpointId> id = ParseName(name);
    if (!id)
      return !prune.has_failed() || !prune.keep().empty() ||
             !IsFrozenFile(name, prune.failed().run());
    const auto is_it = [&](const proto::CheckpointId& other) { return Stem(other) == Stem(*id); };
    if (prune.has_failed() && is_it(prune.failed())) return false;
    if (prune.keep().empty() || std::ranges::any_of(prune.keep(), is_it)) return true;
    if (absl::StrContains(name, kRows) && std::ranges::any_of(prune.keep_rows(), is_it))
      return true;
    const proto::CheckpointId& newest = *prune.keep().rbegin();
    return id->run() != newest.run() || id->number() > newest.number();
  };
  // By name, a manifest comes before its pieces, so none is left without them.
  for (const std::string& name : disk_->List(folder_).value_or(std::vector<std::string>())) {
    if (!is_wanted(name)) disk_->Remove(folder_ / name);
  }
}

absl::StatusOr<int64_t> CheckpointFiles::MendFrozen(
    const proto::Manifest& manifest,
    absl::FunctionRef<absl::StatusOr<Payload>(ChunkId)> first_weights) const {
  const proto::CheckpointId& id = manifest.id();
  FrozenFileWriter frozen(*disk_, FrozenScratch(folder_, id, 0), id.run());
  int64_t mended = 0;
  for (const proto::StoredChunk& stored : manifest.chunks()) {
    // Without its piece, it is on another server's disk.
    if (stored.file().empty() || !disk_->Has(PiecePath(id, stored.shard())) ||
        ReadChunk(id, stored).ok()) {
      continue;
    }
    const ChunkId chunk(stored.chunk());
    ASSIGN_OR_RETURN(const Payload weights, first_weights(chunk));
    if (Checksum(weights) != stored.crc32c()) continue;
    RETURN_IF_ERROR(frozen.Add(chunk, weights, stored.crc32c()).status());
    ++mended;
  }
  RETURN_IF_ERROR(frozen.Publish().status());
  return mended;
}

absl::StatusOr<FoundCheckpoints> CheckpointFiles::Find() const {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, disk_->List(folder_));
  std::vector<proto::CheckpointId> ids;
  for (const std::string& name : names) {
    const std::optional<proto::CheckpointId> id = ParseName(name);
    if (id && name.ends_with(kManifest)) ids.push_back(*id);
  }
  std::ranges::sort(ids, {}, &proto::CheckpointId::number);

  FoundCheckpoints found;
  for (const proto::CheckpointId& id : ids) {
    if (id.run() != ids[0].run()) {
      return InputError(folder_.string(), " holds the manifests of two runs; remove those of one");
    }
    found.last_number = id.number();
    absl::StatusOr<proto::Manifest> manifest = ReadManifest(ManifestPath(id));
    if (absl::IsInvalidArgument(manifest.status())) return manifest.status();
    if (!manifest.ok()) {
      found.damage.emplace_back(manifest.status().message());
      continue;
    }
    // Those that this one has replaced may not have been pruned yet.
    std::erase_if(found.manifests, [&](const proto::Manifest& earlier) {
      return earlier.id().version() >= id.version();
    });
    found.manifests.push_back(*std::move(manifest));
  }
  return found;
}

absl::StatusOr<proto::Manifest> CheckpointFiles::ReadManifest(const Path& path) const {
  ASSIGN_OR_RETURN(const std::string file, disk_->ReadAll(path));
  std::string_view rest = file;
  if (!absl::ConsumePrefix(&rest, kMagic) || rest.size() < 2 * sizeof(uint32_t)) {
    return Damaged(path);
  }
  if (const uint32_t checksum = TakeWord(rest); checksum != Checksum(Payload(rest))) {
    return Damaged(path);
  }
  if (const uint32_t format = TakeWord(rest); format > kFormat) {
    return InputError(path.string(), " has format ", format, ", and this tally reads up to ",
                      kFormat, "; use the release that wrote it, or a later one");
  }
  proto::Manifest manifest;
  if (!manifest.ParseFromString(rest) || ManifestPath(manifest.id()) != path ||
      !CoversItsLayout(manifest)) {
    return Damaged(path);
  }
  return manifest;
}

absl::StatusOr<ChunkState> CheckpointFiles::ReadChunk(const proto::CheckpointId& id,
                                                      const proto::StoredChunk& stored) const {
  const Path path = PiecePath(id, stored.shard());
  if (!Range{1, Layout::kMaxWholeTensor + 1}.Contains(stored.floats()) ||
      !Range{0, kMaxMoments + 1}.Contains(stored.moments()) ||
      !Range{0, Schedule::kMaxStaleness + 1}.Contains(stored.past()) ||
      !Range{0, FloatBytes((kMaxMoments + 2 + Schedule::kMaxStaleness) * Layout::kMaxSize)}
           .Contains(stored.offset()) ||
      (!stored.file().empty() && !IsFrozenFile(stored.file(), id.run()))) {
    return Damaged(ManifestPath(id));
  }
  ChunkState chunk{.id = ChunkId(stored.chunk()),
                   .optimizer = {.updates = {stored.updates().begin(), stored.updates().end()},
                                 .scalars = {stored.scalars().begin(), stored.scalars().end()}}};
  if (!stored.file().empty()) {
    chunk.frozen = true;
    ASSIGN_OR_RETURN(chunk.weights, ReadFrozen(*this, id.run(), stored));
    return chunk;
  }
  const int64_t size = FloatBytes(stored.floats());
  const int first_past = 1 + stored.moments() + (stored.has_best() ? 1 : 0);
  for (int array = 0; array < first_past + stored.past(); ++array) {
    Floats floats = AllocateFloats(stored.floats());
    RETURN_IF_ERROR(
        disk_->Read(path, stored.offset() + array * size, BytesOf(floats, stored.floats())));
    if (array == 0) {
      chunk.weights = Share(floats, 0, stored.floats());
    } else if (array >= first_past) {
      chunk.past.push_back(Share(floats, 0, stored.floats()));
    } else if (array > stored.moments()) {
      chunk.best = Share(floats, 0, stored.floats());
    } else {
      chunk.optimizer.moments.push_back(std::move(floats));
    }
  }
  if (Checksum(BytesOf(chunk)) != stored.crc32c()) return Damaged(path);
  return chunk;
}

}  // namespace tally
