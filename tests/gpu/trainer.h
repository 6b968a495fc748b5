#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "model/backend.h"

namespace tally {

// A model with every kind of op, and more than a MiB of weights in each of two layers.
// `assignments` change its job as --set would.
Graph WideGraph(std::vector<std::string> assignments = {});

inline constexpr int64_t kTrainerSlice = 4;

// Drives a model as a worker does, on made-up weights and examples.
class Trainer {
 public:
  Trainer(const Backend& backend, const Graph& graph, CompileOptions options);

  Memory& memory() const { return *compiled_.memory; }

  std::unique_ptr<Weights> Load(int version) const;
  std::unique_ptr<Buffer> Train(int lane, const Weights& weights, int slice,
                                bool staged = false) const;
  std::vector<float> Read(const Buffer& buffer) const;

  // The sum of four slices, which the lanes take in turn. Everything is dropped as early as a
  // worker may drop it.
  std::vector<float> Step(int version) const;

 private:
  Graph graph_;
  CompiledModel compiled_;
};

}  // namespace tally
