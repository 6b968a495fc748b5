#pragma once

#include <variant>

#include "cuda/kernels/batch_norm.h"
#include "cuda/kernels/channel_sums.h"
#include "cuda/kernels/elementwise.h"
#include "cuda/kernels/group_norm.h"
#include "cuda/kernels/pooling.h"
#include "model/scorer.h"

namespace tally::cuda {

// A kernel is a struct of its arguments, which is called once with each index from 0 to some count.
// No call reads or writes what another writes. So their order changes no bit, and they can run on a
// GPU or in a loop on the host.
using Kernel = std::variant<Fill, Sum, RoundedSum, ToChannelsFirst, AddBias, Drop,    //
                            Activate<Relu>, ActivateBackward<Relu>,                   //
                            Activate<Tanh>, ActivateBackward<Tanh>,                   //
                            Activate<Sigmoid>, ActivateBackward<Sigmoid>,             //
                            Activate<Gelu>, ActivateBackward<Gelu>,                   //
                            SumParts, StoreSums,                                      //
                            MeasureMoments, RecallMoments, ReportMoments, Normalize,  //
                            AffineGradients, NormalizeBackward, RescaleBackward,      //
                            NormalizeGroups, GroupAffineGradients,                    //
                            MeasureFeedback, NormalizeGroupsBackward,                 //
                            TakeMax, TakeMaxBackward, Average, AverageBackward,       //
                            Scorer>;

}  // namespace tally::cuda
