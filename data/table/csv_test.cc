#include "data/table/csv.h"

#include "absl/strings/str_cat.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

TEST(Csv, TextCannotBecomeAFormulaAndNumbersStayNumbers) {
  for (const char* text : {"=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "-inf"})
    EXPECT_EQ(CsvCell(text), absl::StrCat("'", text));
  EXPECT_EQ(CsvCell("\t=1"), "?=1");
  EXPECT_EQ(CsvCell("a;=\"b\""), R"("a;=""b""")");
  EXPECT_EQ(CsvCell("-1.5e-07"), "-1.5e-07");
}

TEST(Csv, ARowPastALimitIsRefused) {
  Row row;
  EXPECT_THAT(InputErrorOf(CsvReader(std::string(CsvReader::kMaxRowBytes + 1, 'x'), ',').Next(row)),
              Mentions("line 1", "16.0 MiB"));
  EXPECT_THAT(InputErrorOf(CsvReader("\n" + std::string(CsvReader::kMaxCells, ','), ',').Next(row)),
              Mentions("line 2", "65,536 columns"));
}

}  // namespace
}  // namespace tally
