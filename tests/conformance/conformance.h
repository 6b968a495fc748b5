#pragma once

#include <memory>
#include <string>
#include <tuple>

#include "gtest/gtest.h"
#include "model/backend.h"
#include "tests/conformance/cases.h"

// The suite that every back end passes, and one more for those that fold and have bands:
//
//   INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, ConformanceCasesFor(make), ConformanceName);
//   INSTANTIATE_TEST_SUITE_P(Cpu, FoldAndBandConformance, ::testing::Values(make));
namespace tally {

// NotFound says that this host lacks the device, and the tests are skipped. Any other error fails
// them.
using MakeBackend = absl::StatusOr<std::unique_ptr<Backend>> (*)();

using ConformanceParam = std::tuple<MakeBackend, ConformanceCase>;
class Conformance : public ::testing::TestWithParam<ConformanceParam> {
 protected:
  void SetUp() override;
};

// Every case; or on a host that lacks the device only the first, whose skip says so.
::testing::internal::ParamGenerator<ConformanceParam> ConformanceCasesFor(MakeBackend make);

inline std::string ConformanceName(const ::testing::TestParamInfo<ConformanceParam>& info) {
  return std::get<ConformanceCase>(info.param).name;
}

// Each of its tests goes through all cases, since only a compiled model tells whether it has bands.
class FoldAndBandConformance : public ::testing::TestWithParam<MakeBackend> {};

}  // namespace tally
