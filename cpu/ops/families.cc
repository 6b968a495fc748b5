#include "cpu/ops/families.h"

#include "absl/base/no_destructor.h"

namespace tally::cpu {

const KernelEntry& KernelOf(const GraphNode& node) {
  static const absl::NoDestructor<KernelTable> all([] {
    KernelTable table;
    for (const auto family :
         {AttentionKernels, BatchNormKernels, ConvolveKernels, ElementwiseKernels, GroupNormKernels,
          InputKernels, LossKernels, MapKernels, MatMulKernels, MoveKernels, PoolKernels,
          ProductKernels, ReductionKernels, RowKernels}) {
      table.merge(family());
    }
    return table;
  }());
  return all->at(node.message.op());
}

}  // namespace tally::cpu
