#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "model/passes/program.h"

namespace tally {

// Gives each array a buffer, which it holds from the instruction that writes it to the last that
// reads it. An op works in place where its GradientRule allows that and nothing reads the old array
// again.
//
// `sizes` are those of the buffers, which it adds to and enlarges. Programs that never run at once
// may share them.
void AssignBuffers(Program& program, const std::function<int64_t(const Program::Array&)>& size_of,
                   std::vector<int64_t>& sizes);

}  // namespace tally
