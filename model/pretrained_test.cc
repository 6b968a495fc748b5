#include "model/pretrained.h"

#include "absl/strings/str_cat.h"
#include "model/builder.h"
#include "model/init.h"
#include "tests/support/arrays.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::ElementsAre;

// For a model of one linear layer, from 2 features to 1.
absl::StatusOr<std::vector<Payload>> Load(std::string_view weight, std::string_view data,
                                          std::string_view prefix = "") {
  const std::string header = absl::StrCat(
      R"({")", prefix, R"(0.bias": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}, ")",
      prefix, R"(0.weight": {)", weight, "}}");
  return LoadWeights(Must(BuildGraph(JobWithModel("2", "linear: {features: 1}"))),
                     Safetensors(header, absl::StrCat(RawBytes<float>({7}), data)));
}

std::vector<float> Weight(const std::vector<Payload>& chunks) {
  std::vector<float> flat(chunks[0].size() / sizeof(float));
  CopyFloats(chunks[0], flat.data());
  return {flat[0], flat[1], flat[Layout::kAlignment]};
}

TEST(Pretrained, TakesEachKindOfFloatAndNamesThatAWrapperHasPrefixed) {
  EXPECT_THAT(Weight(Must(Load(R"("dtype": "F16", "shape": [1, 2], "data_offsets": [4, 8])",
                               RawBytes<uint16_t>({0x3e00, 0x8001})))),
              ElementsAre(1.5, -0x1p-24, 7));
  EXPECT_THAT(Weight(Must(Load(R"("dtype": "BF16", "shape": [1, 2], "data_offsets": [4, 8])",
                               RawBytes<uint16_t>({0x3fc0, 0xc000}), "module."))),
              ElementsAre(1.5, -2, 7));
}

TEST(Pretrained, ChunksThatAreDrawnOneByOneAreThoseOfTheWholeModel) {
  const Graph graph = Must(
      BuildGraph(JobWithModel("50", "linear: {features: 30}, batch_norm, linear: {features: 3}")));
  const std::vector<Payload> whole = InitialWeights(graph, 5);
  ASSERT_GT(whole.size(), 1);

  for (const ChunkId id : graph.layout.AllChunks())
    EXPECT_TRUE(Must(MakeChunk(graph, {}, 5, id)) == whole[id.value()]) << id.value();
}

TEST(Pretrained, SaysWhatDoesNotFit) {
  const std::string two = RawBytes<float>({1, 2});
  EXPECT_THAT(
      InputErrorOf(Load(R"("dtype": "F32", "shape": [2, 1], "data_offsets": [4, 12])", two)),
      Mentions("'0.weight'", "[2, 1]", "[1, 2]", "new_head"));
  EXPECT_THAT(InputErrorOf(Load(R"("dtype": "F32", "shape": [1, 2], "data_offsets": [4, 8])", two)),
              Mentions("bytes do not fit"));
  EXPECT_THAT(InputErrorOf(Load(
                  R"("dtype": "F32", "shape": [1, 2], "data_offsets": [4, 99999999999])", two)),
              Mentions("truncated"));
  EXPECT_THAT(
      InputErrorOf(Load(R"("dtype": "I32", "shape": [1, 2], "data_offsets": [4, 12])", two)),
      Mentions("I32"));
  EXPECT_THAT(InputErrorOf(Load(R"("dtype": "F16", "shape": [1, 2], "data_offsets": [4, 8])",
                                RawBytes<uint16_t>({0, 0x7e00}))),
              Mentions("NaN"));
  EXPECT_THAT(InputErrorOf(
                  Load(R"("dtype": "F32", "shape": [1, 2], "data_offsets": [4, 12])", two, "net.")),
              Mentions("no tensor '0.weight'", "'net.0.bias'"));
}

}  // namespace
}  // namespace tally
