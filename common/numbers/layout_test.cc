#include "common/numbers/layout.h"

#include <vector>

#include "tests/support/testing.h"

namespace tally {
namespace {

proto::Layout Tensors(const std::vector<int64_t>& sizes) {
  proto::Layout layout;
  for (const int64_t size : sizes) {
    proto::Tensor& tensor = *layout.add_tensors();
    tensor.set_name(std::to_string(layout.tensors_size()));
    tensor.add_shape(size);
  }
  return layout;
}

TEST(Layout, ChunksTileTheVectorAndSegmentsTileTheTensors) {
  const std::vector<int64_t> sizes = {1, 64, 65, 5'000'000, 3, 700'001};
  const Layout layout = Must(Layout::Pack(Tensors(sizes)));
  std::vector<int64_t> covered(sizes.size());
  int64_t end = 0;
  for (const ChunkId id : layout.AllChunks()) {
    const Layout::Chunk& chunk = layout.chunk(id);
    EXPECT_EQ(chunk.range.lo, std::exchange(end, chunk.range.hi));
    EXPECT_LE(chunk.range.size(), Layout::kMaxChunk);
    for (const auto& [tensor, range] : chunk.segments) {
      EXPECT_EQ(chunk.range.lo + range.lo, layout.RangeOf(tensor).lo + covered[tensor]);
      EXPECT_EQ(range.lo % Layout::kAlignment, 0);
      covered[tensor] += range.size();
    }
  }
  EXPECT_EQ(covered, sizes);
  EXPECT_EQ(end, layout.size());
}

TEST(Layout, OffsetsGoPast32BitsAndShardsStayBalanced) {
  const Layout layout = Must(Layout::Pack(Tensors({int64_t{1} << 33, 10})));
  EXPECT_EQ(layout.RangeOf(1).lo, int64_t{1} << 33);
  for (int shard = 0; shard < 7; ++shard) {
    const int64_t size = layout.SizeOfChunks(layout.ChunksOf(shard, 7));
    EXPECT_LE(std::abs(size - layout.size() / 7), 2 * Layout::kMaxChunk);
  }
}

TEST(Layout, NoChunkEndsInsideAWholeTensor) {
  constexpr int64_t kMost = Layout::kMaxWholeTensor;
  proto::Layout tensors = Tensors({700'001, 900'000, 10, kMost, 10, kMost - 1, 600'000, 300'000});
  for (const int whole : {1, 3, 5, 7}) tensors.mutable_tensors(whole)->set_whole(true);
  const Layout layout = Must(Layout::Pack(tensors));
  int64_t end = 0;
  for (const ChunkId id : layout.AllChunks()) {
    const Layout::Chunk& chunk = layout.chunk(id);
    EXPECT_EQ(chunk.range.lo, std::exchange(end, chunk.range.hi));
    ASSERT_FALSE(chunk.segments.empty());
    EXPECT_LE(chunk.range.size(),
              layout.tensor(chunk.segments[0].tensor).whole() ? kMost : Layout::kMaxChunk);
    for (const auto& [tensor, range] : chunk.segments)
      EXPECT_TRUE(!layout.tensor(tensor).whole() || range.size() == layout.RangeOf(tensor).size());
  }
  EXPECT_EQ(end, RoundUp(layout.RangeOf(7).hi, Layout::kAlignment));

  tensors.mutable_tensors(3)->set_shape(0, kMost + 1);
  EXPECT_THAT(InputErrorOf(Layout::Pack(tensors)), Mentions("'4'", "limit", "another optimizer"));
}

TEST(Layout, ChunksNeverSpanParts) {
  proto::Layout tensors = Tensors({10, 20, 30});
  tensors.mutable_tensors(2)->set_part(1);
  const Layout layout = Must(Layout::Pack(tensors));
  ASSERT_EQ(layout.num_chunks(), 2);
  EXPECT_EQ(layout.chunk(ChunkId(1)).part, 1);
  EXPECT_EQ(layout.chunk(ChunkId(1)).range.lo, layout.RangeOf(2).lo);
}

TEST(Layout, RefusesWhatCannotBe) {
  EXPECT_THAT(InputErrorOf(Layout::Pack(Tensors({5, 0}))), Mentions("'2'", "shape"));
  EXPECT_THAT(InputErrorOf(Layout::Pack(Tensors({INT64_MAX}))), Mentions("limit"));
  EXPECT_THAT(InputErrorOf(Layout::Parse(Tensors({5, 5}))), Mentions("offsets"));
}

}  // namespace
}  // namespace tally
