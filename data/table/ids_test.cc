#include "data/table/ids.h"

#include <string_view>
#include <vector>

#include "tests/support/testing.h"

namespace tally {
namespace {

std::vector<Key> KeysIn(std::string_view cell, std::string_view separator = "") {
  std::vector<Key> keys;
  CHECK_OK(AppendKeys(cell, separator, keys));
  return keys;
}

TEST(Ids, AKeyIsTheStartOfTheTextsSha256) {
  EXPECT_EQ(KeysIn("abc"), std::vector{static_cast<Key>(0xba7816bf8f01cfea)});
}

TEST(Ids, AreTheSameHoweverAProgramHasSavedThem) {
  for (const char* cell :
       {"100000.0", "100000,0", "100000.00", "1e+05", "100,000", "100.000", "100 000,00"})
    EXPECT_EQ(KeysIn(cell), KeysIn("100000")) << cell;
  EXPECT_EQ(KeysIn("TRUE"), KeysIn("true"));
  EXPECT_EQ(KeysIn("Zoe\u0308"), KeysIn("Zo\u00eb"));
  EXPECT_NE(KeysIn("007"), KeysIn("7"));
  EXPECT_NE(KeysIn("1e5"), KeysIn("100000"));
  EXPECT_NE(KeysIn("9007199254740993"), KeysIn("9007199254740992"));
}

TEST(Ids, OneThatHasLostDigitsIsRefused) {
  std::vector<Key> keys;
  EXPECT_THAT(InputErrorOf(AppendKeys("1.23457E+11", "", keys)), Mentions("rounded", "as text"));
}

TEST(Ids, AListMayBeWrittenAsPeopleAndProgramsDo) {
  const std::vector<Key> wanted = {KeyOfText("a b"), KeyOfText("7")};
  EXPECT_EQ(KeysIn("a b|7", "|"), wanted);
  for (const char* cell : {"a b, 7,", "['a b', 7]", R"(["a b","7"])", "{a b,7}"})
    EXPECT_EQ(KeysIn(cell, ","), wanted) << cell;
  EXPECT_TRUE(KeysIn("[]", ",").empty());
}

}  // namespace
}  // namespace tally
