#include "data/table/cell.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>

#include "tests/support/testing.h"

namespace tally {
namespace {

TEST(Cell, EveryWayToWriteANumberGivesTheSameBits) {
  for (const char* text :
       {"-1234.56", "-1,234.56", "\u22121 234.560", "-1'234.56", "(1,234.56)", "1234.56-",
        "-$1,234.56", "$-1234.56", "($1,234.56)", "-1.23456E+03", "-123456%"}) {
    EXPECT_EQ(ParseNumber(text, '.'), -1234.56) << text;
  }
  for (const char* text : {"1234,56", "1.234,56", "1\u00a0234,56 €", "+1234,56", "1,23456e3"}) {
    EXPECT_EQ(ParseNumber(text, ','), 1234.56) << text;
  }
  EXPECT_EQ(ParseNumber(".5", '.'), 0.5);
  EXPECT_EQ(ParseNumber("12,34,567", '.'), 1234567);
  EXPECT_FALSE(std::signbit(*ParseNumber("-0.0", '.')));
}

TEST(Cell, WhatOnlyLooksLikeANumberIsNone) {
  for (const char* text :
       {"", ".", "-", "1,5", "0,123", "1,2345", "1234,567", "1 2", "1.2.3", "2024-01-02", "0x10",
        "1e", "e5", "inf", "1e39", "5 kg", "--1", "(-1)", "$5%"}) {
    EXPECT_EQ(ParseNumber(text, '.'), std::nullopt) << text;
  }
}

TEST(Cell, APlainNumberHasTheBitsThatItHasWithAComma) {
  for (std::string text : {"0", "-0", "-0.0", ".5", "-.5", "007", "0.1", "-123456.78901234567891",
                           "9007199254740993", "400000000000000000000000000000000000000"}) {
    const std::optional<double> plain = ParseNumber(text, '.');
    std::ranges::replace(text, '.', ',');
    const std::optional<double> other = ParseNumber(text, ',');
    EXPECT_EQ(plain, other) << text;
    EXPECT_EQ(std::signbit(plain.value_or(0)), std::signbit(other.value_or(0))) << text;
  }
}

}  // namespace
}  // namespace tally
