#pragma once

#include <ostream>
#include <string>
#include <tuple>

#include "gtest/gtest.h"
#include "model/backend.h"

// The suite that every back end passes. To run it:
//
//   INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, ConformanceCasesFor(backend), ConformanceName);
namespace tally {

struct ConformanceCase {
  std::string name;
  std::string input;
  std::string layers;
  proto::Job::Loss loss = proto::Job::MSE;
  bool labels = false;

  friend void PrintTo(const ConformanceCase& test, std::ostream* out) { *out << test.layers; }
};

using ConformanceParam = std::tuple<const Backend*, ConformanceCase>;
class Conformance : public ::testing::TestWithParam<ConformanceParam> {};

::testing::internal::ParamGenerator<ConformanceParam> ConformanceCasesFor(const Backend& backend);

inline std::string ConformanceName(const ::testing::TestParamInfo<ConformanceParam>& info) {
  return std::get<ConformanceCase>(info.param).name;
}

}  // namespace tally
