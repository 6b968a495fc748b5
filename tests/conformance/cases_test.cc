#include "tests/conformance/cases.h"

#include <set>
#include <string_view>

#include "model/ops/catalog.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

TEST(ConformanceCases, HaveEveryOp) {
  std::set<std::string_view> missing;
  for (const Op& op : AllOps()) missing.insert(op.name);
  for (const ConformanceCase& test : ConformanceCases()) {
    for (const GraphNode& node : GraphOf(test).nodes) missing.erase(node.op->name);
  }
  EXPECT_THAT(missing, ::testing::IsEmpty());
}

}  // namespace
}  // namespace tally
