#include "data/table/examples.h"

#include <array>
#include <cstdint>
#include <functional>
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

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Not;
using ::testing::SizeIs;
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

// Each is the inputs, and then the targets.
Rows RowsOf(const Source& source) {
  const int64_t inputs = source.inputs.row_size();
  Rows rows(source.inputs.rows(), std::vector<float>(inputs + source.targets.row_size()));
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    source.inputs.ReadRow(i, rows[i].data());
    source.targets.ReadRow(i, &rows[i][inputs]);
  }
  return rows;
}

auto SameRowsAs(const Source& source) {
  std::vector<::testing::Matcher<absl::Span<const float>>> rows;
  for (const std::vector<float>& row : RowsOf(source)) rows.push_back(SameBitsAs(row));
  return ::testing::ElementsAreArray(rows);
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
  EXPECT_THAT(Must(Open("a,y\n1,b\n2,None\n3,a\n", {"loss=cross_entropy"})).preprocessing.classes(),
              ElementsAre("None", "a", "b"));
  EXPECT_THAT(Must(Open("a,y\n1,10\n2,2.0\n3,2\n", {"loss=cross_entropy"})).preprocessing.classes(),
              ElementsAre("2", "10"));
}

TEST(Table, TheOrderOfColumnsAndTheFormOfAnAccentChangeNothing) {
  EXPECT_THAT(RowsOf(Must(Open("a,b,y\n1,Köln,1\n3,Köln,2\n"))),
              SameRowsAs(Must(Open("y,b,a\n1,Köln,1\n2,Ko\u0308ln,3\n"))));
  EXPECT_THAT(Must(Open("a,y\nRome,1\nROME,2\n")).notes,
              Contains(Mentions("warning: 'Rome' and 'ROME'")));
}

TEST(Table, NothingIsLearntFromHeldOutRows) {
  const Source source = Must(Open("a,y\n1,1\n3,3\n", {"data.eval={fraction: 0.5}"}));
  EXPECT_THAT(source.preprocessing.columns(0).mean(), ::testing::AnyOf(1, 3));
  EXPECT_EQ(source.preprocessing.target().mean(), source.preprocessing.columns(0).mean());
}

TEST(Table, AnotherTableIsReadByNameWithWhatWasLearnt) {
  const proto::Preprocessing preprocessing = Must(Open("a,b,y\n1,x,0\n3,z,2\n")).preprocessing;
  const Source other = Must(OpenEvaluationTable(
      WriteTestFile("e.csv", "y;B;more;a\n3;z;1;2,5\n1;new;1;\n"), TableJob(), preprocessing));
  EXPECT_EQ(RowsOf(other), (Rows{{0.5, 0, 1, 2}, {0, 0, 0, 0}}));
  EXPECT_THAT(other.notes, Contains(Mentions("'b'", "'new' in line 3")));
  EXPECT_THAT(InputErrorOf(OpenEvaluationTable(WriteTestFile("e.csv", "a,y\n1,2\n"), TableJob(),
                                               preprocessing)),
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
  EXPECT_EQ(
      Must(Open("a;y\n1.234;1\n", {"data.train.decimal=comma"})).preprocessing.columns(0).mean(),
      1234);
  EXPECT_EQ(Must(Open("a;y\n1.234;0,5\n")).preprocessing.columns(0).mean(), 1234);
  EXPECT_EQ(Must(Open("a;y\n1.234;0.5\n")).preprocessing.columns(0).mean(), 1.234);
  EXPECT_EQ(Must(Open("a,y\n1.234,1\n")).preprocessing.columns(0).mean(), 1.234);
}

TEST(Table, AColumnOfNamesMustBeIgnoredOrAskedFor) {
  std::string file = "name,a,y\n";
  for (int i = 0; i < 30; ++i) absl::StrAppend(&file, "n", i, ",", i % 3, ",", i, "\n");
  EXPECT_THAT(InputErrorOf(Open(file)), Mentions("'name'", "'ignore'", "'categorical'"));
  EXPECT_EQ(Must(Open(file, {"data.train.ignore=name"})).inputs.row_size(), 1);
  EXPECT_EQ(Must(Open(file, {"data.train.categorical=[name, a]"})).inputs.row_size(), 33);
}

TEST(Table, WithoutAHeaderColumnsGoByPlaceAndNoRowIsLost) {
  const Rows want = RowsOf(Must(Open("a,b,c,y\n,x,1.5,3\n4,z,3,-1\n2,x,2.5,1\n")));
  for (const char* file :
       {",x,1.5,3\n4,z,3,-1\n2,x,2.5,1\n", ";x;1,5;3\n4;z;3;-1\n2;x;2,5;1\n",
        "Sales, by day\n\n,x,1.5,3,\n4,z,3,-1,\n2,x,2.5,1,\nThe end",
        " NA  x 1.5  3 \n 4   z 3   -1\n 2   x 2.5  1\n",
        "a,b,c,y\n,x,1.5,3\n4,z,3,-1\n2,x,2.5,1\n", "0,1,2,3\n,x,1.5,3\n4,z,3,-1\n2,x,2.5,1\n"}) {
    for (const char* target : {"data.train.target=3", "data.train.target=-1"})
      EXPECT_EQ(RowsOf(Must(Open(file, {target}))), want) << file << target;
  }
  EXPECT_THAT(Must(Open("1,2\n1,2\n", {"data.train.target=1"})).notes,
              Contains("the table has commas, UTF-8, no header, and rows from line 1"));
}

TEST(Table, AFirstRowOfWholeNumbersOrOfWordsIsDataUnlessItStandsOut) {
  const auto rows = [](std::string_view file, std::string_view settings) {
    const std::string split = absl::StrCat("data.train={table: t.csv, ", settings, "}");
    return Must(Open(file, {"loss=cross_entropy", split})).inputs.rows();
  };
  EXPECT_EQ(rows("7,4,2\n5,5,1\n3,9,2\n", "target: 2"), 3);
  EXPECT_EQ(rows("0,1,2\n1,2,3\n2,3,4\n", "target: 2"), 3);
  EXPECT_EQ(rows("0,1,2\n5,5,1\n3,9,2\n", "target: 2"), 2);
  EXPECT_EQ(rows("0,1,2\n5,5,1\n3,9,2\n", "target: 2, header: false"), 3);
  EXPECT_EQ(rows("7,4,2\n5,5,1\n3,9,2\n", "target: -1, header: true"), 2);
  EXPECT_EQ(rows("red,big,yes\nblue,big,no\nred,small,no\n", "target: -1"), 3);
  EXPECT_EQ(rows("hue,size,sold\nblue,big,yes\nred,small,no\n", "target: -1"), 2);
}

TEST(Table, ANameWinsOverAPlace) {
  const auto mean = [](std::string_view file, std::string_view target) {
    return Must(Open(file, {absl::StrCat("data.train.target=", target)}))
        .preprocessing.target()
        .mean();
  };
  EXPECT_EQ(mean("a,2,c\n10,20,30\n", "2"), 20);
  EXPECT_EQ(mean("a,2,c\n10,20,30\n", "0"), 10);
  EXPECT_EQ(mean("1,2,3\n10,20,30\n", "2"), 20);
  EXPECT_EQ(mean("2,1,0\n1.5,2.5,3.5\n", "2"), 1.5);
  EXPECT_EQ(mean("Year,2024\n1990,2000,2010\n10,20,30\n", "2000"), 20);
}

TEST(Table, APlaceThatIsWrongIsRefusedWithThoseThatThereAre) {
  EXPECT_THAT(InputErrorOf(Open("1.5,3,1\n2,3,0\n", {"data.train.target=3"})),
              Mentions("no column '3'", "0 to 2, or -3 to -1"));
  EXPECT_THAT(InputErrorOf(Open("1.5,3,1\n2,3,0\n")), Mentions("no column 'y'", "'target: -1'"));
  EXPECT_THAT(InputErrorOf(Open("1.5,3\n2,3,0\n4,5,1\n", {"data.train.target=-1"})),
              Mentions("line 1 has 2 cells, but most have 3"));
  EXPECT_THAT(InputErrorOf(Open("a,y\n1,2\n", {"data.train.target=[y, -1]"})), Mentions("twice"));
}

TEST(Table, AnotherTableFollowsOneWithoutAHeaderByPlace) {
  const proto::Job job = TableJob({"data.train.target=0"});
  const proto::Preprocessing preprocessing =
      Must(Open("0,1,x\n2,3,z\n", {"data.train.target=0"})).preprocessing;
  const auto open = [&](std::string_view file) {
    return OpenEvaluationTable(WriteTestFile("e.csv", file), job, preprocessing);
  };
  EXPECT_EQ(RowsOf(Must(open("3,4,z\n"))), (Rows{{2, 0, 1, 2}}));
  EXPECT_EQ(RowsOf(Must(open("y,a,b\n3,4,z\n"))), (Rows{{2, 0, 1, 2}}));
  EXPECT_THAT(InputErrorOf(open("3,4,z,5\n")), Mentions("4 cells", "its 3 columns"));
}

TEST(Table, RowNamesAreLeftOut) {
  const Rows want = RowsOf(Must(Open("a,b,y\n5,x z,1\n7,w,3\n")));
  for (const char* file : {
           "\"\",\"a\",\"b\",\"y\"\n\"1\",5,\"x z\",1\n\"2\",7,\"w\",3\n",  // write.csv
           "\"a\" \"b\" \"y\"\n\"1\" 5 \"x z\" 1\n\"2\" 7 \"w\" 3\n",       // write.table
           "\"a\",\"b\",\"y\"\n\"9\",5,\"x z\",1\n\"2\",7,\"w\",3\n",
           "a\tb\ty\nFiat\t5\tx z\t1\nAudi\t7\tw\t3\n",
           ",a,b,y\n0,5,x z,1\n1,7,w,3\n",  // pandas
       }) {
    for (const char* target : {"data.train.target=y", "data.train.target=-1"}) {
      const Source source = Must(Open(file, {target}));
      EXPECT_EQ(RowsOf(source), want) << file;
      EXPECT_THAT(source.notes, Contains("column 1 has no name: left out"));
    }
  }
  EXPECT_THAT(InputErrorOf(Open("a,y\n7,5,1\n2,5,3\n")), Mentions("line 2 has 3 cells"));
}

TEST(Table, AWordForABlankIsAClassInQuotesInAColumnListedAsCategorical) {
  const std::string file = "a,y\n1,\"EU\"\n2,\"NA\"\n3,\"AS\"\n4,NA\n5,\"\"\n";
  const Source listed = Must(Open(file, {"loss=cross_entropy", "data.train.categorical=y"}));
  EXPECT_THAT(listed.preprocessing.classes(), ElementsAre("AS", "EU", "NA"));
  EXPECT_EQ(listed.inputs.rows(), 3);
  EXPECT_EQ(RowsOf(listed)[1].back(), 2);
  const Source unlisted = Must(Open(file, {"loss=cross_entropy"}));
  EXPECT_THAT(unlisted.preprocessing.classes(), ElementsAre("AS", "EU"));
  EXPECT_THAT(unlisted.notes, Contains(Mentions("warning: 'NA' in line 3", "'categorical'")));
  EXPECT_EQ(RowsOf(Must(Open("a,y\n\"null\",1\n,1\n2,1\n", {"data.train.categorical=a"}))),
            (Rows{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}}));
}

TEST(Table, EachOfSeveralTargetsHasItsOwnScaleOrClasses) {
  const std::string both = "data.train.target=[v, u]";
  EXPECT_EQ(RowsOf(Must(Open("u,a,v\n1,1,300\n5,5,\n3,3,100\n", {both}))),
            (Rows{{-1, 1, -1}, {1, -1, 1}}));
  const std::string binary = "loss=binary_cross_entropy";
  EXPECT_EQ(RowsOf(Must(Open("u,a,v\nyes,1,0\nno,3,1\n", {both, binary}))),
            (Rows{{-1, 0, 1}, {1, 1, 0}}));
  EXPECT_THAT(InputErrorOf(Open("u,a,v\nyes,1,0\nno,3,1\nno,3,2\n", {both, binary})),
              Mentions("'v' has 3 classes"));
}

// The note on a column of 12 rows.
std::string NoteOn(std::string_view name, const std::function<std::string(int)>& cell,
                   const std::vector<std::string>& assignments = {}) {
  std::string file = absl::StrCat(name, ";y\n");
  for (int i = 0; i < 12; ++i) absl::StrAppend(&file, cell(i * 7 % 12), ";", i, "\n");
  return Must(Open(file, assignments)).notes[1];
}

std::function<std::string(int)> Counting(int64_t from, int step, int kinds = 12) {
  return [=](int i) { return absl::StrCat(from + i % kinds * step); };
}

TEST(Table, IdsAndDatesGetAWarningThatSaysHowTheyWereRead) {
  const auto warns = [](std::string_view kind, std::string_view how) {
    return Mentions(absl::StrCat("warning: these look like ", kind), absl::StrCat("read as ", how));
  };
  EXPECT_THAT(NoteOn("n", Counting(1, 1)), warns("ids", "numbers"));
  EXPECT_THAT(NoteOn("n", Counting(7'000'000, 9973)), warns("ids", "numbers"));
  EXPECT_THAT(NoteOn("userId", Counting(3, 50, 4)), warns("ids", "numbers"));
  EXPECT_THAT(NoteOn("n", [](int i) { return absl::StrCat("C", i); }), warns("ids", "categories"));
  EXPECT_THAT(NoteOn("n", Counting(20'240'101, 100)), warns("dates", "numbers"));
  EXPECT_THAT(NoteOn("timestamp", Counting(1'700'000'000, 60)), warns("dates", "numbers"));
  EXPECT_THAT(NoteOn("n", Counting(45'292, 1)), warns("a spreadsheet's date numbers", "numbers"));
  EXPECT_THAT(NoteOn("birth date", Counting(25'000, 400)), warns("a spreadsheet's", "numbers"));
  for (const char* day : {"2024-01-0#", "1/#/24", "0#.01.2024", "# Jan 2024", "March #, 2024",
                          "2024-01-0#T09:30:00Z"}) {
    const auto cell = [&](int i) {
      return absl::StrReplaceAll(day, {{"#", absl::StrCat(1 + i % 3)}});
    };
    EXPECT_THAT(NoteOn("n", cell), warns("dates", "categories"));
    EXPECT_THAT(NoteOn("n", cell, {"data.train.categorical=n"}), Not(Mentions("warning")));
  }
}

TEST(Table, OrdinaryColumnsGetNoWarning) {
  for (const std::string& note :
       {NoteOn("width", Counting(1, 1, 4)), NoteOn("salary", Counting(30'000, 2500)),
        NoteOn("built", Counting(1950, 5)), NoteOn("time", Counting(10, 7)),
        NoteOn("month", [](int i) { return i % 2 == 0 ? "May" : "June"; }),
        NoteOn("version", [](int i) { return absl::StrCat("1.2.", i % 3); })}) {
    EXPECT_THAT(note, Not(Mentions("warning")));
  }
}

std::string WideTable(int columns) {
  std::string file;
  for (int i = 1; i < columns; ++i) absl::StrAppend(&file, "c", i, ",");
  file += "y\n";
  for (const char* cell : {"1.125,", "2.125,"}) {
    for (int i = 1; i < columns; ++i) file += cell;
    file += "1\n";
  }
  return file;
}

TEST(Table, TheWidestIsReadAndDescribedBrieflyAndOneWiderIsRefusedByName) {
  const Source widest = Must(Open(WideTable(65'536)));
  EXPECT_EQ(widest.inputs.row_size(), 65'535);
  EXPECT_THAT(widest.notes, AllOf(SizeIs(203), Contains(Mentions("'y': the target")),
                                  Contains(Mentions("65,335 more columns"))));
  for (const char* target : {"data.train.target=y", "data.train.target=-1"}) {
    EXPECT_THAT(InputErrorOf(Open(WideTable(65'537), {target})),
                AllOf(Mentions("limit of 65,536 columns"), SizeIs(::testing::Lt(500))));
  }
}

TEST(Table, LongTextIsKeptOutOfErrorsAndOfWhatIsLearnt) {
  const std::string text(size_t{14} << 20, 'x');
  EXPECT_THAT(InputErrorOf(Open(text.substr(0, 100'000) + ",b\n1,2\n")),
              AllOf(Mentions("no column 'y'"), SizeIs(::testing::Lt(700))));
  std::string file = "a,y\n";
  for (int i = 0; i < 5; ++i) absl::StrAppend(&file, text, i, ",1\n");
  EXPECT_THAT(InputErrorOf(Open(file)), Mentions("line 6, column 'a'", "64.0 MiB", "'ignore'"));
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
    ASSERT_THAT(RowsOf(*saved), SameRowsAs(plain)) << trial;
    ASSERT_EQ(saved->preprocessing.SerializeAsString(), plain.preprocessing.SerializeAsString())
        << trial;
  }
}

}  // namespace
}  // namespace tally
