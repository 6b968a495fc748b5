// The kernels of each file in this folder.

#pragma once

#include "cpu/kernels.h"

namespace tally::cpu {

KernelTable AttentionKernels();
KernelTable BatchNormKernels();
KernelTable ConvolveKernels();
KernelTable ElementwiseKernels();
KernelTable GroupNormKernels();
KernelTable InputKernels();
KernelTable LossKernels();
KernelTable MapKernels();
KernelTable MatMulKernels();
KernelTable MoveKernels();
KernelTable PoolKernels();
KernelTable ProductKernels();
KernelTable ReductionKernels();
KernelTable RowKernels();

// From all of them. The op must have one.
const KernelEntry& KernelOf(const GraphNode& node);

// The sum of each line, as `reduce` has it.
void SumLines(const Lines& lines, const float* x, float* sums);

}  // namespace tally::cpu
