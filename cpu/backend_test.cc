#include "cpu/backend.h"

#include "tests/conformance/conformance.h"

namespace tally {

absl::StatusOr<std::unique_ptr<Backend>> MakeCpu() { return std::make_unique<CpuBackend>(); }

INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, ConformanceCasesFor(MakeCpu), ConformanceName);
INSTANTIATE_TEST_SUITE_P(Cpu, FoldAndBandConformance, ::testing::Values(MakeCpu));

}  // namespace tally
