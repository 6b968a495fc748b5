#include "common/storage/store_file_system.h"

#include <memory>
#include <string>

#include "common/storage/folder_store.h"
#include "server/leases/lease_files.h"
#include "server/store/run_folder.h"
#include "tests/simulator/nodes/bucket.h"
#include "tests/support/testing.h"

namespace tally::simulator {
namespace {

using ::testing::ElementsAre;

// The parameter says whether the store is a real folder.
class StoreFileSystemTest : public ::testing::TestWithParam<bool> {
 protected:
  static std::unique_ptr<ObjectStore> Open(const Path& run) {
    if (GetParam()) return std::make_unique<FolderStore>(run / LeaseFiles::kFolder / "uploads");
    return std::make_unique<Bucket>();
  }

  void TakeOver(int64_t number) {
    ASSERT_TRUE(leases_.Create({.number = number}).ok());
    ASSERT_TRUE(leases_.AbortUploads({.number = number}, RunFolder::IsOfARun).ok());
  }

  const Path run_ = TestFolder() / "run";
  const Path model_ = run_ / "model.safetensors";
  const std::unique_ptr<ObjectStore> store_ = Open(run_);
  const LeaseFiles leases_{*store_, run_};
  StoreFileSystem files_{*store_, {}};
};

TEST_P(StoreFileSystemTest, ALargeFileAppearsWholeAndReadsBackInPieces) {
  std::string bytes(19'000'000, '\0');
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<char>(i % 251);
  for (size_t at = 0; at < bytes.size(); at += 1'000'000)
    ASSERT_TRUE(files_.AppendToDraft(model_, absl::Cord(bytes.substr(at, 1'000'000))).ok());
  EXPECT_FALSE(files_.Has(model_));
  ASSERT_TRUE(files_.PublishDraft(model_).ok());
  ASSERT_TRUE(files_.Rename(model_, run_ / "other").ok());

  std::string piece(3'000'000, '\0');
  for (const size_t at : {0, 3'000'000, 6'000'000, 9'000'000, 1, 16'000'000}) {
    ASSERT_TRUE(files_.Read(run_ / "other", at, absl::MakeSpan(piece)).ok());
    EXPECT_TRUE(piece == bytes.substr(at, piece.size())) << at;
  }
  EXPECT_TRUE(absl::IsDataLoss(files_.Read(run_ / "other", 16'000'001, absl::MakeSpan(piece))));
  EXPECT_FALSE(files_.Has(model_));
}

TEST_P(StoreFileSystemTest, WhatIsAppendedIsStoredWithTheNextFileButScratchNever) {
  ASSERT_TRUE(files_.Publish(run_ / "lines", absl::Cord("a")).ok());
  ASSERT_TRUE(files_.Append(run_ / "lines", absl::Cord("b")).ok());
  ASSERT_TRUE(files_.Append(run_ / "scratch.part", absl::Cord("c")).ok());
  EXPECT_EQ(Must(files_.ReadAll(run_ / "lines")), "ab");
  EXPECT_EQ(Must(store_->ReadAll(run_ / "lines")), "a");
  ASSERT_TRUE(files_.Publish(model_, {}).ok());
  EXPECT_EQ(Must(store_->ReadAll(run_ / "lines")), "ab");
  EXPECT_TRUE(absl::IsNotFound(store_->Stat(run_ / "scratch.part").status()));
}

TEST_P(StoreFileSystemTest, AWriterThatSleepsRightAfterItsCheckWritesNothing) {
  TakeOver(1);
  bool has_slept = false;
  StoreFileSystem late(*store_, {.check_lease = [&] {
    absl::Status status = leases_.Check({.number = 1});
    if (!std::exchange(has_slept, true)) TakeOver(2);
    return status;
  }});
  EXPECT_THAT(late.Publish(model_, absl::Cord("stale")).message(), Mentions("has taken over"));
  EXPECT_FALSE(files_.Has(model_));
  EXPECT_TRUE(absl::IsNotFound(late.MakeFolder(run_)));
}

TEST_P(StoreFileSystemTest, NorDoesItRemoveWhatItsSuccessorHasWritten) {
  ASSERT_TRUE(files_.Publish(model_, absl::Cord("old")).ok());
  StoreFileSystem late(*store_,
                       {.check_lease = [&] { return files_.Publish(model_, absl::Cord("new")); }});
  late.Remove(model_);
  EXPECT_EQ(Must(files_.ReadAll(model_)), "new");
}

TEST_P(StoreFileSystemTest, OneOfTwoTakersGetsALeaseAndTheHighestNumberCounts) {
  ASSERT_TRUE(leases_.CheckStore("a").ok());
  ASSERT_TRUE(leases_.Create({.number = 10, .holder = "first"}).ok());
  EXPECT_TRUE(absl::IsAlreadyExists(leases_.Create({.number = 10, .holder = "second"})));
  ASSERT_TRUE(leases_.Create({.number = 9, .holder = "late"}).ok());
  EXPECT_EQ(Must(leases_.Read()).at(0).lease.holder, "first");
  EXPECT_TRUE(absl::IsNotFound(leases_.Check({.number = 9})));
}

INSTANTIATE_TEST_SUITE_P(InMemoryAndOnDisk, StoreFileSystemTest, ::testing::Bool());

TEST(LeaseFiles, ANewHolderLeavesTheUploadsOfOthersAlone) {
  Bucket bucket;
  const LeaseFiles leases(bucket, "run");
  for (const char* file : {"run/checkpoints/piece", "run/backup.tar", "run/other/job.yaml"})
    ASSERT_TRUE(bucket.BeginUpload(file).ok());
  ASSERT_TRUE(leases.Create({.number = 1}).ok());
  ASSERT_TRUE(leases.AbortUploads({.number = 1}, RunFolder::IsOfARun).ok());
  const auto of = [](const Path& file) {
    return ::testing::Field(&ObjectStore::Upload::file, file);
  };
  EXPECT_THAT(Must(bucket.ListUploads("run")),
              ElementsAre(of("run/backup.tar"), of("run/other/job.yaml")));
}

}  // namespace
}  // namespace tally::simulator
