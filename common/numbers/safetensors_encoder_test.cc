#include "common/numbers/safetensors_encoder.h"

#include <numeric>

#include "common/numbers/safetensors.h"
#include "google/protobuf/text_format.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

// Of about 30 chunks, of which "turned" has 10. The counter lies last, and goes first in the file.
Layout LargeLayout() {
  proto::Layout tensors;
  CHECK(google::protobuf::TextFormat::ParseFromString(
      R"(tensors { name: "plain" shape: 5000001 }
         tensors { name: "flags" shape: 3 type: "BOOL" role: DISCRETE }
         tensors { name: "turned" shape: [1250, 2000] order: [1, 0] }
         tensors { name: "count" role: COUNTER })",
      &tensors));
  return Must(Layout::Pack(tensors));
}

class Encoded : public ::testing::Test {
 protected:
  // Each float holds its place in the tensor, as it is stored.
  Encoded() {
    for (const int tensor : {0, 2}) {
      const Range range = layout_.RangeOf(tensor);
      std::iota(&flat_[range.lo], &flat_[range.hi], 0.0F);
    }
    std::memcpy(&flat_[layout_.RangeOf(1).lo], "\1\0\1", 3);
    std::memcpy(&flat_[layout_.RangeOf(3).lo], "12345678", 8);
    for (int piece = 0; piece < encoder_.num_pieces(); ++piece) {
      std::vector<Payload> chunks;
      for (const ChunkId id : encoder_.ChunksOf(piece)) chunks.push_back(ChunkOf(id));
      file_.Append(encoder_.Encode(piece, chunks));
    }
  }

  Payload ChunkOf(ChunkId id) const {
    return Share(flat_, layout_.chunk(id).range.lo, layout_.chunk(id).range.size());
  }

  const Layout layout_ = LargeLayout();
  const Floats flat_ = AllocateFloats(layout_.size());
  const SafetensorsEncoder encoder_{layout_};
  Payload file_;
};

TEST_F(Encoded, ThePiecesMakeAFileWithEveryTensorInRowMajorOrder) {
  ASSERT_EQ(file_.size(), encoder_.file_bytes());
  const StoredTensors tensors = Must(ParseSafetensors(file_.Flatten()));
  EXPECT_EQ(tensors.at("count").bytes, "12345678");
  EXPECT_EQ(tensors.at("flags").bytes, std::string_view("\1\0\1", 3));

  std::vector<float> got(5000001);
  ASSERT_EQ(tensors.at("plain").ReadFloats({0, std::ssize(got)}, got.data()), absl::OkStatus());
  EXPECT_TRUE(std::equal(got.begin(), got.end(), flat_.get()));
  ASSERT_EQ(tensors.at("turned").ReadFloats({0, 1250 * 2000}, got.data()), absl::OkStatus());
  for (const int row : {0, 1, 777, 1249}) {
    for (const int column : {0, 1, 1999}) EXPECT_EQ(got[row * 2000 + column], column * 1250 + row);
  }
}

TEST_F(Encoded, OnlyATensorThatIsReorderedMakesAPieceLarger) {
  int larger = 0;
  for (int piece = 0; piece < encoder_.num_pieces(); ++piece)
    larger += std::ssize(encoder_.ChunksOf(piece)) > SafetensorsEncoder::kChunksPerPiece ? 1 : 0;
  EXPECT_GE(encoder_.num_pieces(), 3);
  EXPECT_EQ(larger, 1);
}

TEST_F(Encoded, DecodingGivesTheChunksBackAndRefusesAnotherFile) {
  const std::vector<Payload> chunks = Must(encoder_.Decode(file_));
  for (const ChunkId id : layout_.AllChunks()) EXPECT_TRUE(chunks.at(id.value()) == ChunkOf(id));

  file_.RemoveSuffix(1);
  EXPECT_FALSE(encoder_.Decode(file_).ok());
}

}  // namespace
}  // namespace tally
