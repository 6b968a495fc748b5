// The kernels of each file in this folder.

#pragma once

#include "cpu/kernels.h"

namespace tally::cpu {

KernelTable AttentionKernels();
KernelTable BatchNormKernels();
KernelTable ElementwiseKernels();
KernelTable GroupNormKernels();
KernelTable InputKernels();
KernelTable LossKernels();
KernelTable MatMulKernels();
KernelTable MoveKernels();
KernelTable PoolKernels();
KernelTable ProductKernels();
KernelTable RowKernels();

// From all of them. The op must have one.
const KernelEntry& KernelOf(const GraphNode& node);

}  // namespace tally::cpu
