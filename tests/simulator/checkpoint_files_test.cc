// The files of a checkpoint, on a disk that fails at every point in turn.

#include "server/store/checkpoint_files.h"

#include <numeric>
#include <string>
#include <vector>

#include "absl/crc/crc32c.h"
#include "common/base/errors.h"
#include "tests/simulator/cluster.h"
#include "tests/simulator/disk.h"
#include "tests/support/testing.h"

namespace tally::simulator {
namespace {

class Files : public ::testing::Test {
 protected:
  // Every float tells its version, its array and its place.
  ChunkState StateAt(int64_t version, ChunkId id) const {
    const int64_t size = job_.plan.layout.chunk(id).range.size();
    const bool frozen = id.value() < frozen_chunks_;
    if (frozen) version = -1 - id.value();
    std::vector<Floats> arrays;
    for (int64_t array = 0; array < 3; ++array) {
      float* floats = arrays.emplace_back(AllocateFloats(size)).get();
      std::iota(floats, floats + size, static_cast<float>(10'000 * (3 * version + array)));
    }
    return {id, Share(arrays[0], 0, size), {{version, 7}, {arrays[1], arrays[2]}}, {}, {}, frozen};
  }

  // Writes and commits a checkpoint, and prunes all before it.
  absl::Status Save(int64_t version) {
    proto::Manifest manifest;
    manifest.mutable_id()->set_number(version);
    manifest.mutable_id()->set_version(version);
    *manifest.mutable_plan()->mutable_layout() = job_.plan.layout.proto();
    std::vector<ChunkState> chunks;
    for (const ChunkId id : job_.plan.layout.AllChunks()) chunks.push_back(StateAt(version, id));
    ASSIGN_OR_RETURN(const auto stored, files_.WritePiece(manifest.id(), 0, chunks));
    manifest.mutable_chunks()->Add(stored.begin(), stored.end());
    RETURN_IF_ERROR(files_.Commit(manifest));
    proto::Prune prune;
    *prune.add_keep() = manifest.id();
    files_.Prune(prune);
    return absl::OkStatus();
  }

  // The version of the newest checkpoint, if all of that reads back as it was written.
  absl::StatusOr<int64_t> Load() const {
    ASSIGN_OR_RETURN(const FoundCheckpoints found, files_.Find());
    if (!found.damage.empty()) return absl::DataLossError(found.damage.back());
    if (found.manifests.empty()) return absl::NotFoundError("no manifest");
    const proto::Manifest& manifest = found.manifests.back();
    for (const proto::StoredChunk& stored : manifest.chunks()) {
      ASSIGN_OR_RETURN(const ChunkState got, files_.ReadChunk(manifest.id(), stored));
      const ChunkState wanted = StateAt(manifest.id().version(), got.id);
      EXPECT_TRUE(got.weights == wanted.weights);
      EXPECT_EQ(got.optimizer.updates, wanted.optimizer.updates);
      EXPECT_EQ(got.frozen, wanted.frozen);
      if (wanted.frozen) continue;
      for (const int moment : {0, 1}) {
        EXPECT_TRUE(Share(got.optimizer.moments.at(moment), 0, stored.floats()) ==
                    Share(wanted.optimizer.moments[moment], 0, stored.floats()));
      }
    }
    return manifest.id().version();
  }

  Path OnlyFile(std::string_view part) {
    for (const std::string& name : Must(disk_.List(files_.folder()))) {
      if (name.find(part) != std::string::npos) return files_.folder() / name;
    }
    return "";
  }
  void Replace(const Path& file, const std::string& bytes) {
    CHECK_OK(disk_.Publish(file, Payload(bytes)));
  }

  const PreparedJob job_ = SmallJob({});
  int64_t frozen_chunks_ = 0;
  Disk disk_;
  const CheckpointFiles files_{disk_, "run"};
};

TEST_F(Files, APowerCutAtAnyPointLeavesTheOldCheckpointOrTheNew) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Dice dice(seed);
    bool was_cut = true;
    for (int64_t changes = 0; was_cut; ++changes) {
      disk_ = Disk();
      ASSERT_TRUE(Save(1).ok());
      disk_.CutPowerAfter(changes);
      const bool committed = Save(2).ok();
      was_cut = disk_.powerless();
      disk_.Reboot(dice);
      ASSERT_GE(Must(Load()), committed ? 2 : 1) << "seed " << seed << ", change " << changes;
    }
  }
}

TEST_F(Files, EveryChangedOrMissingByteIsNoticed) {
  ASSERT_TRUE(Save(1).ok());
  for (const Path& file : {OnlyFile(".manifest"), OnlyFile(".shard0")}) {
    const std::string whole = Must(disk_.ReadAll(file));
    for (size_t i = 0; i < whole.size(); i += 1 + i / 64) {
      std::string changed = whole;
      changed[i] ^= 4;
      for (const std::string& bytes : {changed, whole.substr(0, i)}) {
        Replace(file, bytes);
        ASSERT_THAT(Load().status().message(), Mentions(file.string())) << "byte " << i;
      }
    }
    Replace(file, whole);
  }
  EXPECT_EQ(Must(Load()), 1);
}

TEST_F(Files, APowerCutNeverLeavesACheckpointWithoutItsFrozenChunks) {
  frozen_chunks_ = 2;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Dice dice(seed);
    bool was_cut = true;
    for (int64_t changes = 0; was_cut; ++changes) {
      disk_ = Disk();
      disk_.CutPowerAfter(changes);
      const bool committed = Save(1).ok();
      was_cut = disk_.powerless();
      disk_.Reboot(dice);
      const absl::Status loaded = Load().status();
      ASSERT_TRUE(loaded.ok() || (!committed && loaded.message() == "no manifest")) << loaded;
      ASSERT_TRUE(Save(2).ok());
      ASSERT_EQ(Must(Load()), 2);
      ASSERT_EQ(Must(disk_.List(files_.folder())).size(), 3) << seed << ", change " << changes;
    }
  }
}

TEST_F(Files, ADamagedFrozenChunkIsWrittenAgainForEarlierCheckpointsToo) {
  frozen_chunks_ = 2;
  ASSERT_TRUE(Save(1).ok());
  const proto::Manifest first = Must(files_.Find()).manifests[0];
  const Path file = OnlyFile("frozen-");
  std::string bytes = Must(disk_.ReadAll(file));
  bytes[0] ^= 4;
  Replace(file, bytes);
  EXPECT_THAT(Load().status().message(), Mentions(file.string()));

  ASSERT_TRUE(Save(2).ok());
  EXPECT_EQ(Must(Load()), 2);
  const proto::Manifest second = Must(files_.Find()).manifests[0];
  EXPECT_NE(second.chunks(0).file(), first.chunks(0).file());
  EXPECT_EQ(second.chunks(1).file(), first.chunks(1).file());
  EXPECT_TRUE(Must(files_.ReadChunk(first.id(), first.chunks(0))).weights ==
              StateAt(1, ChunkId(0)).weights);
}

TEST_F(Files, FrozenChunksGoWithARunsOnlyCheckpoint) {
  frozen_chunks_ = 1;
  ASSERT_TRUE(Save(1).ok());
  proto::Prune prune;
  *prune.mutable_failed() = Must(files_.Find()).manifests[0].id();
  files_.Prune(prune);
  EXPECT_THAT(Must(disk_.List(files_.folder())), ::testing::IsEmpty());
}

TEST_F(Files, ALaterFormatIsRefusedAndNotTakenForDamage) {
  ASSERT_TRUE(Save(1).ok());
  std::string bytes = Must(disk_.ReadAll(OnlyFile(".manifest")));
  bytes[12] = CheckpointFiles::kFormat + 1;
  const auto checksum = static_cast<uint32_t>(absl::ComputeCrc32c(bytes.substr(12)));
  bytes.replace(8, 4, reinterpret_cast<const char*>(&checksum), 4);
  Replace(OnlyFile(".manifest"), bytes);
  EXPECT_THAT(InputErrorOf(files_.Find()), Mentions("has format 4", "use the release"));
}

TEST_F(Files, PruningLeavesOtherFilesAlone) {
  Replace(files_.folder() / "notes.txt", "mine");
  ASSERT_TRUE(Save(1).ok());
  ASSERT_TRUE(Save(2).ok());
  EXPECT_THAT(Must(disk_.List(files_.folder())),
              ::testing::ElementsAre("000002-step2-00000000-00000000.manifest",
                                     "000002-step2-00000000-00000000.shard0", "notes.txt"));
}

}  // namespace
}  // namespace tally::simulator
