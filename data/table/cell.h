#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tally {

// Empty, or one of the marks that programs write for a missing value: NA, N/A, #N/A, NaN, null.
bool IsBlank(std::string_view cell);

// The same, or what people write where a number is missing: ?, -, None.
bool IsBlankNumber(std::string_view cell);

// Reads a number as a spreadsheet may show it, with `mark` before its decimals: 1,234.5, 1 234,5,
// -$5, (5), 5-, 5 €, 12%, 1e-3. It must be within the range of a float.
std::optional<double> ParseNumber(std::string_view cell, char mark);

// With either mark.
bool IsNumber(std::string_view cell);

// The sign and digits of a whole number of any length, such as 1,234 or 1234.0, with either mark.
std::optional<std::string> DigitsOfWholeNumber(std::string_view cell);

// Joins the common Latin letters with the accents that some systems write after them.
std::string Composed(std::string_view cell);

// The shortest text that gives the number back.
std::string NumberText(double number);

}  // namespace tally
