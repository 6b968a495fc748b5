#include "data/tokens/token_file.h"

#include <string>
#include <vector>

#include "tests/support/arrays.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;

std::string TextOf(std::string_view file) {
  return std::string(Must(OpenText(WriteTestFile("a.txt", file))).array.bytes());
}

absl::StatusOr<Source> Cut(const std::string& file, int64_t context = 2) {
  const absl::StatusOr<Tokens> tokens = OpenTokenArray(WriteTestFile("a.npy", file));
  return tokens.ok() ? CutIntoExamples(*tokens, context, 100) : tokens.status();
}

std::vector<float> All(const Array& array) {
  std::vector<float> values(array.size());
  array.Read({0, array.size()}, values.data());
  return values;
}

TEST(Text, GivesTheSameTokensHoweverItWasSaved) {
  for (const std::string& file :
       {"é\nb\n"s, "\xef\xbb\xbfé\nb\n"s, "é\r\nb\r\n"s, "é\rb\r"s, "é\r\nb\n"s, Gzip("é\r\nb\n"),
        "\xff\xfe\xe9\0\r\0\n\0b\0\n\0"s, "\xfe\xff\0\xe9\0\n\0b\0\n"s}) {
    EXPECT_EQ(TextOf(file), "é\nb\n");
  }
}

TEST(Text, ALineEndAcrossTwoBlocksIsOne) {
  const std::string line((1 << 20) - 1, 'a');
  EXPECT_TRUE(TextOf(line + "\r\nb") == line + "\nb");
}

TEST(Text, BytesThatAreNoTextStayAsTheyAre) { EXPECT_EQ(TextOf("\x01\r\n\xff"), "\x01\r\n\xff"); }

TEST(Text, AnEmptyFileAndAnArrayAreRefused) {
  EXPECT_THAT(InputErrorOf(OpenText(WriteTestFile("a.txt", ""))), Mentions("empty"));
  EXPECT_THAT(InputErrorOf(OpenText(WriteTestFile("a.npy", Npy("|u1", "(1,)", "a")))),
              Mentions("write 'tokens'"));
}

TEST(Tokens, OfAnyTypeAreCutIntoExamplesThatOverlapByOne) {
  for (const std::string& file : {Npy("<u2", "(6,)", RawBytes<uint16_t>({1, 2, 3, 4, 5, 6})),
                                  Npy("<i8", "(1, 6)", RawBytes<int64_t>({1, 2, 3, 4, 5, 6})),
                                  Npy(">i2", "(5,)", "\0\1\0\2\0\3\0\4\0\5"s)}) {
    const Source source = Must(Cut(file));
    EXPECT_THAT(source.inputs.shape(), ElementsAre(2, 2));
    EXPECT_THAT(All(source.inputs), ElementsAre(1, 2, 3, 4));
    EXPECT_THAT(All(source.targets), ElementsAre(2, 3, 4, 5));
  }
}

TEST(Tokens, ThatCannotBeUsedAreRefusedWithTheRemedy) {
  const auto error = [](std::string_view shape, const std::vector<float>& values) {
    return InputErrorOf(Cut(Npy("<f4", shape, RawBytes(values))));
  };
  EXPECT_THAT(error("(4,)", {1, 2, 100, 3}), Mentions("token 2 ", "is 100", "'vocabulary'"));
  EXPECT_THAT(error("(3,)", {1, -1, 3}), Mentions("token 1 ", "is -1"));
  EXPECT_THAT(error("(3,)", {1, 2, 0.5}), Mentions("is 0.5"));
  EXPECT_THAT(error("(2,)", {1, 2}), Mentions("2 tokens", "takes 3", "'context'"));
  EXPECT_THAT(error("(2, 2)", {1, 2, 3, 4}), Mentions("[2, 2]", "reshape(-1)"));
  EXPECT_THAT(InputErrorOf(Cut(RawBytes<uint16_t>({1, 2, 3}))), Mentions("numpy.save"));
}

}  // namespace
}  // namespace tally
