#include "cpu/backend.h"

#include "tests/conformance/conformance.h"

namespace tally {

const CpuBackend kCpu;
INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, ConformanceCasesFor(kCpu), ConformanceName);

}  // namespace tally
