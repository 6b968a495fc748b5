#include "data/table/examples.h"

#include <array>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "tests/support/arrays.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using Rows = std::vector<std::vector<float>>;

proto::Job TableJob(std::vector<std::string> assignments = {}) {
  assignments.insert(assignments.begin(),
                     {"model.input=", "loss=mse", "data.train={table: t.csv, target: y}"});
  return SampleJob(assignments);
}

absl::StatusOr<Source> Open(std::string_view file,
                            const std::vector<std::string>& assignments = {}) {
  return OpenTrainingTable(WriteTestFile("t.csv", file), TableJob(assignments));
}

// Each is the inputs, and then the target.
Rows RowsOf(const Source& source) {
  Rows rows(source.inputs.rows(), std::vector<float>(source.inputs.row_size() + 1));
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    source.inputs.ReadRow(i, rows[i].data());
    source.targets.ReadRow(i, &rows[i].back());
  }
  return rows;
}

TEST(Table, StandardisesNumbersSpreadsTextAndFlagsBlanks) {
  const Source source = Must(
      Open(",a,town,none,y\n0,1,Rome,,10\n1,5,Oslo,,30\n2,NA,,,10\n3,?,Rome,,30\n4,9,Bern,,\n"));
  EXPECT_EQ(
      RowsOf(source),
      (Rows{{-1, 0, 1, 0, 0, -1}, {1, 0, 0, 1, 0, 1}, {0, 1, 0, 0, 1, -1}, {0, 1, 1, 0, 0, 1}}));
  EXPECT_THAT(
      source.notes,
      ElementsAre("the table has commas, UTF-8, header on line 1", "column 1 has no name: left out",
                  "column 'a': numbers, with mean 3 and deviation 2; 2 blanks",
                  "column 'town': 3 categories: 'Rome', 'Oslo', blank",
                  "column 'none': all blank; left out",
                  "column 'y': the target; numbers, with mean 20 and deviation 10",
                  "left out 1 row with a blank target"));
}

TEST(Table, ClassesAreInOrderOfNameOrOfValue) {
  EXPECT_THAT(Must(Open("a,y\n1,b\n2,None\n3,a\n", {"loss=cross_entropy"})).learnt.classes(),
              ElementsAre("None", "a", "b"));
  EXPECT_THAT(Must(Open("a,y\n1,10\n2,2.0\n3,2\n", {"loss=cross_entropy"})).learnt.classes(),
              ElementsAre("2", "10"));
}

TEST(Table, TheOrderOfColumnsAndTheFormOfAnAccentChangeNothing) {
  EXPECT_EQ(RowsOf(Must(Open("a,b,y\n1,Köln,1\n3,Köln,2\n"))),
            RowsOf(Must(Open("y,b,a\n1,Köln,1\n2,Ko\u0308ln,3\n"))));
  EXPECT_THAT(Must(Open("a,y\nRome,1\nROME,2\n")).notes,
              Contains(Mentions("warning: 'Rome' and 'ROME'")));
}

TEST(Table, NothingIsLearntFromHeldOutRows) {
  const Source source = Must(Open("a,y\n1,1\n3,3\n", {"data.eval={fraction: 0.5}"}));
  EXPECT_THAT(source.learnt.columns(0).mean(), ::testing::AnyOf(1, 3));
  EXPECT_EQ(source.learnt.target().mean(), source.learnt.columns(0).mean());
}

TEST(Table, AnotherTableIsReadByNameWithWhatWasLearnt) {
  const proto::Preprocessing learnt = Must(Open("a,b,y\n1,x,0\n3,z,2\n")).learnt;
  const Source other = Must(OpenEvaluationTable(
      WriteTestFile("e.csv", "y;B;more;a\n3;z;1;2,5\n1;new;1;\n"), TableJob(), learnt));
  EXPECT_EQ(RowsOf(other), (Rows{{0.5, 0, 1, 2}, {0, 0, 0, 0}}));
  EXPECT_THAT(other.notes, Contains(Mentions("'b'", "'new' in line 3")));
  EXPECT_THAT(
      InputErrorOf(OpenEvaluationTable(WriteTestFile("e.csv", "a,y\n1,2\n"), TableJob(), learnt)),
      Mentions("no column 'b'"));
}

TEST(Table, WhatIsWrongOrAmbiguousIsRefusedWithItsLineAndColumn) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"a,y\n1,1\n\nabout 2,2\n3,3\n", "line 4, column 'a': 'about 2' is not a number"},
      {"a,y\n1,1\n2,two\n3,3\n", "line 3, column 'y': 'two' is not a number"},
      {"a;y\n1.234;1\n5;2\n", "line 2, column 'a': '1.234' may be 1.234 or 1234"},
      {"a,y\n\"1,234\",1\n5,2\n", "'1,234' may be 1234 or 1.234"},
      {"a;y\n1.5;1\n2,5;2\n", "line 3, column 'a': '2,5' has a decimal comma, but '1.5' in line 2"},
      {"a,b,y\n1,2,3\n4,5\n", "line 3 has 2 cells"},
      {"a,y\n1,2\n1,5,3\n", "line 3 has 3 cells"},
      {"a,y\n1,2\n\"x,3\n4,5\n", "line 3, column 1: the quote"},
      {"a,y\nx,2\nz,3\nTotal,5\n", "line 4 looks like a row of totals"},
      {"a,y,y\n1,2,3\n", "2 columns named 'y'"},
      {"a,yy\n1,2\n", "no column 'y' in line 1"},
      {"a,y\n1,low\n2,high\n", "cross_entropy"},
      {"a,y\n", "no rows"},
      {"\n\n", "empty"},
      {"PK\x03\x04", "workbook"},
  };
  for (const auto& [file, cause] : cases)
    EXPECT_THAT(InputErrorOf(Open(file)), Mentions("t.csv", cause));
}

TEST(Table, AnAmbiguousNumberIsSettledByTheJobOrByItsNeighbours) {
  EXPECT_EQ(Must(Open("a;y\n1.234;1\n", {"data.train.decimal=comma"})).learnt.columns(0).mean(),
            1234);
  EXPECT_EQ(Must(Open("a;y\n1.234;0,5\n")).learnt.columns(0).mean(), 1234);
  EXPECT_EQ(Must(Open("a;y\n1.234;0.5\n")).learnt.columns(0).mean(), 1.234);
  EXPECT_EQ(Must(Open("a,y\n1.234,1\n")).learnt.columns(0).mean(), 1.234);
}

TEST(Table, AColumnOfNamesMustBeIgnoredOrAskedFor) {
  std::string file = "name,a,y\n";
  for (int i = 0; i < 30; ++i) absl::StrAppend(&file, "n", i, ",", i % 3, ",", i, "\n");
  EXPECT_THAT(InputErrorOf(Open(file)), Mentions("'name'", "'ignore'", "'categorical'"));
  EXPECT_EQ(Must(Open(file, {"data.train.ignore=name"})).inputs.row_size(), 1);
  EXPECT_EQ(Must(Open(file, {"data.train.categorical=[name, a]"})).inputs.row_size(), 33);
}

// One way to save a table, drawn at random. By default, the plainest.
class Saver {
 public:
  Saver() = default;
  explicit Saver(std::mt19937& random)
      : delimiter_(",;\t|"[random() % 4]),
        line_end_(std::array{"\n", "\r\n", "\r"}[random() % 3]),
        encoding_(random() % 5),
        habits_(random()) {}

  // Cells are in Latin-1, and those that start with # are numbers.
  std::string Save(const std::vector<std::vector<std::string>>& rows) const {
    std::string text =
        Has(kTitle) ? absl::StrCat("Sales, by \"y\"", line_end_, "y", line_end_, line_end_) : "";
    for (const auto& row : rows) {
      for (const std::string& cell : row) text += Spell(cell) + delimiter_;
      if (!Has(kTrailingDelimiter)) text.pop_back();
      text += line_end_;
      if (Has(kEmptyRows))
        text += std::string(row.size() % 2 * (row.size() - 1), delimiter_) + line_end_;
    }
    if (Has(kFooter)) text += "Made up for a test";
    return Has(kGzip) ? Gzip(Encode(text)) : Encode(text);
  }

 private:
  enum Habit : uint8_t {
    kTitle,
    kEmptyRows,
    kTrailingDelimiter,
    kFooter,
    kQuotes,
    kPadding,
    kDecimalComma,
    kNa,
    kGzip
  };
  bool Has(Habit habit) const { return (habits_ >> habit & 1) != 0; }

  std::string Spell(std::string cell) const {
    if (cell.starts_with('#'))
      cell = absl::StrReplaceAll(cell, {{"#", ""}, {".", Has(kDecimalComma) ? "," : "."}});
    if (cell.empty() && Has(kNa)) cell = "NA";
    if (Has(kQuotes) || cell.find_first_of(std::string("\"\n") + delimiter_) != std::string::npos) {
      cell =
          absl::StrCat("\"", absl::StrReplaceAll(cell, {{"\"", "\"\""}, {"\n", line_end_}}), "\"");
    }
    return Has(kPadding) ? " " + cell + " " : cell;
  }

  std::string Encode(const std::string& text) const {
    std::string bytes = std::array{"", "\xef\xbb\xbf", "", "\xff\xfe", "\xfe\xff"}[encoding_];
    for (const unsigned char c : text) {
      if (encoding_ == 4) bytes += '\0';
      if (encoding_ < 2 && c > 127) bytes += static_cast<char>(0xc0 | c >> 6);
      bytes += static_cast<char>(encoding_ < 2 && c > 127 ? c & 0xbf : c);
      if (encoding_ == 3) bytes += '\0';
    }
    return bytes;
  }

  char delimiter_ = ',';
  std::string line_end_ = "\n";
  size_t encoding_ = 0;
  uint64_t habits_ = 0;
};

TEST(Table, HoweverItIsSavedItGivesTheSameExamples) {
  const std::array words = {"Z\xfcrich",  "a, b",      "5\" disk", "two\nlines",
                            "semi;colon", "tab\tbar|", "",         "y"};
  std::mt19937 random(1);
  for (int trial = 0; trial < 400; ++trial) {
    std::vector<std::vector<std::string>> rows = {
        {"gr\xf6\xdf"
         "e",
         "kind, of", "y"}};
    for (size_t i = 2 + random() % 8; i > 0; --i) {
      const auto number = [&] {
        return absl::StrFormat("#%.2f", static_cast<int>(random() % 400'000) / 100.0 - 2000);
      };
      rows.push_back({rows.size() > 1 && random() % 5 == 0 ? "" : number(),
                      words[random() % words.size()], number()});
    }
    const Source plain = Must(Open(Saver().Save(rows)));
    ASSERT_EQ(plain.inputs.rows(), rows.size() - 1);
    const absl::StatusOr<Source> saved = Open(Saver(random).Save(rows));
    ASSERT_EQ(saved.status(), absl::OkStatus()) << trial;
    ASSERT_EQ(RowsOf(*saved), RowsOf(plain)) << trial;
    ASSERT_EQ(saved->learnt.SerializeAsString(), plain.learnt.SerializeAsString()) << trial;
  }
}

}  // namespace
}  // namespace tally
