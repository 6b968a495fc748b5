// Exports each conformance case as NAME.onnx, with a batch and the reference's outputs for it in
// NAME.json. tests/program/test_onnx.py gives those files to ONNX Runtime.

#include "model/onnx.h"

#include <optional>
#include <random>
#include <string>
#include <vector>

#include "model/probe.h"
#include "nlohmann/json.hpp"
#include "tests/conformance/cases.h"
#include "tests/conformance/reference.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

void Export(const std::string& name, const Graph& graph) {
  std::mt19937 random(7);
  std::vector<std::vector<double>> tensors(graph.layout.num_tensors());
  Pretrained weights;
  for (int i = 0; i < graph.layout.num_tensors(); ++i) {
    std::uniform_real_distribution<float> near_zero(-0.3F, 0.3F);
    std::vector<double>& tensor = tensors[i];
    tensor.resize(graph.layout.RangeOf(i).size());
    for (double& value : tensor) value = graph.initializers[i].center() + near_zero(random);
    weights.tensors[i] = {
        .type = "F64",
        .shape = {std::ssize(tensor)},
        .bytes = {reinterpret_cast<const char*>(tensor.data()), tensor.size() * sizeof(double)}};
  }
  const absl::StatusOr<std::string> file = ExportOnnx(graph, weights, {}, {});
  ASSERT_EQ(file.status(), absl::OkStatus()) << name;
  WriteTestFile(name + ".onnx", *file);

  const Batch batch = ProbeBatch(graph, /*examples=*/3, /*seed=*/1);
  const nlohmann::json wanted = {
      {"input", batch.inputs},
      {"tokens", batch.tokens},
      {"outputs", reference::Run(graph, tensors, batch, std::nullopt).outputs}};
  WriteTestFile(name + ".json", wanted.dump());
}

TEST(Onnx, EachCaseIsExported) {
  for (const ConformanceCase& test : ConformanceCases()) {
    // The reference keeps no logits of a language model, and embedding tables are not exported.
    const Graph graph = GraphOf(test);
    if (!graph.scores_positions() && graph.input_rows() == 0) Export(test.name, graph);
  }
}

}  // namespace
}  // namespace tally
