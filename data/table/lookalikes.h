#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "proto/preprocessing.pb.h"

// Warnings for columns that are probably not what they were read as. Each is empty, or goes at the
// end of the column's note.
namespace tally {

// Watches an input column of numbers for ids and dates.
class IdOrDateDetector {
 public:
  void See(double number);
  std::string Warning(std::string_view name) const;

 private:
  bool AreIds() const;
  bool Within(double least, double most) const { return least_ >= least && most_ <= most; }

  int64_t count_ = 0;
  double least_ = 0;
  double most_ = 0;
  bool are_whole_ = true;
  bool spell_dates_ = true;    // As 20240131 does.
  std::vector<double> first_;  // Some, while all are whole.
};

// For an input column of text that nobody asked to have as categories.
std::string WarnOfIdsOrDates(const proto::Column& column, int64_t rows);

// For categories that differ only in case or spacing.
std::string WarnOfSpellings(const proto::Column& column);

}  // namespace tally
