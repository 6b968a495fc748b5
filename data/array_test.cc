#include "data/array.h"

#include <filesystem>
#include <random>
#include <vector>

#include "data/array_file.h"
#include "tests/support/arrays.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::ElementsAre;
using namespace std::string_literals;

absl::StatusOr<Array> Open(std::string_view bytes) {
  return OpenArrayFile(WriteTestFile("array", bytes));
}

std::vector<float> LastRow(std::string_view bytes) {
  const Array array = Must(Open(bytes));
  std::vector<float> row(array.row_size());
  array.ReadRow(array.rows() - 1, row.data());
  return row;
}

TEST(Array, ReadsNpyOfEachTypeAndByteOrder) {
  EXPECT_THAT(LastRow(Npy("<f4", "(2, 2)", RawBytes<float>({1, 2, 3, 4.5}))), ElementsAre(3, 4.5));
  EXPECT_THAT(LastRow(Npy("<f8", "(2,)", RawBytes<double>({1, -0.25}))), ElementsAre(-0.25));
  EXPECT_THAT(LastRow(Npy("<i8", "(1, 2)", RawBytes<int64_t>({-7, 9}))), ElementsAre(-7, 9));
  EXPECT_THAT(LastRow(Npy(">u2", "(1,)", "\x01\x02")), ElementsAre(258));
  EXPECT_THAT(LastRow(Npy("|i1", "(1,)", "\xff")), ElementsAre(-1));
  EXPECT_THAT(LastRow(Npy("|b1", "(1,)", "\x01")), ElementsAre(1));
  EXPECT_THAT(LastRow(Npy("|u1", "(2, 1)", "\x01\xff", /*fortran=*/true)), ElementsAre(255));
}

TEST(Array, ReadsHalfFloatsAndFortranOrder) {
  EXPECT_THAT(LastRow(Npy(">f2", "(1,)", "\x3e\x01")), ElementsAre(1.5 + 0x1p-10));
  // Element [i, j, k] is ijk.
  const std::string turned =
      RawBytes<int16_t>({0, 100, 10, 110, 20, 120, 1, 101, 11, 111, 21, 121});
  EXPECT_THAT(LastRow(Npy("<i2", "(2, 3, 2)", turned, /*fortran=*/true)),
              ElementsAre(100, 101, 110, 111, 120, 121));
}

TEST(Array, ReadsIdxGzippedOrNot) {
  const std::string images = Idx(0x08, {2, 1, 2}, "\x01\x02\x03\xff");
  EXPECT_THAT(Must(Open(images)).shape(), ElementsAre(2, 1, 2));
  EXPECT_THAT(LastRow(images), ElementsAre(3, 255));
  EXPECT_THAT(LastRow(Gzip(images)), ElementsAre(3, 255));
  EXPECT_THAT(LastRow(Gzip(images.substr(0, 5)) + Gzip(images.substr(5))), ElementsAre(3, 255));
  EXPECT_THAT(LastRow(Gzip(Idx(0x0D, {1}, "\x3f\xc0\x00\x00"s))), ElementsAre(1.5));
}

TEST(Array, AFileCutAnywhereIsRefusedByName) {
  const std::string idx = Idx(0x08, {3, 2}, "abcdef");
  for (const std::string& file : {idx, Gzip(idx), Npy("|u1", "(3, 2)", "abcdef")}) {
    for (size_t length = 0; length < file.size(); ++length) {
      ASSERT_THAT(InputErrorOf(Open(file.substr(0, length))), Mentions("/array")) << length;
    }
    EXPECT_THAT(InputErrorOf(Open(file.substr(0, file.size() - 1))), Mentions("truncated"));
  }
}

TEST(Array, SaysWhatItCannotRead) {
  EXPECT_THAT(InputErrorOf(Open(Npy("<U1", "(1,)", "abcd"))), Mentions("astype"));
  EXPECT_THAT(InputErrorOf(Open(Npy("|u1", "(0, 3)", ""))), Mentions("no examples"));
  EXPECT_THAT(InputErrorOf(Open(Npy("|u1", "(1,)", "ab"))), Mentions("more than one array"));
  EXPECT_THAT(InputErrorOf(Open(Idx(0x0E, {~0U, ~0U, ~0U}, "a"))), Mentions("truncated"));
  EXPECT_THAT(InputErrorOf(Open("x,y\n1,2\n")), Mentions("not an array file"));
  EXPECT_THAT(InputErrorOf(OpenArrayFile(TestFolder())), Mentions("not a regular file"));
}

TEST(Array, AHeaderDamagedAtRandomNeverClaimsMoreThanTheFileHolds) {
  std::mt19937 random(1);
  for (int i = 0; i < 50'000; ++i) {
    std::string file =
        i % 2 == 0 ? Npy("<i2", "(3, 2)", "abcdefghijkl") : Idx(0x0B, {3, 2}, "abcdefghijkl");
    for (int hits = 0; hits < 2; ++hits) {
      file[random() % std::min<size_t>(file.size(), 70)] = static_cast<char>(random());
    }
    if (const absl::StatusOr<ArrayHeader> header = ParseArrayHeader(file); header.ok()) {
      ASSERT_EQ(header->data_offset + Elements(header->shape) * header->type.bytes, file.size());
    }
  }
}

TEST(ArrayDeathTest, AFileThatShrinksWhileInUseIsAClearError) {
  const Array array = Must(Open(Idx(0x08, {100'000}, std::string(100'000, 'a'))));
  std::filesystem::resize_file(array.path(), 0);
  float value = 0;
  EXPECT_EXIT(array.ReadRow(99'999, &value), ::testing::ExitedWithCode(1), "/array was truncated");
}

}  // namespace
}  // namespace tally
