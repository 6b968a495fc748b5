#include "model/graph.h"

#include <string>

#include "absl/strings/str_replace.h"
#include "google/protobuf/text_format.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

constexpr std::string_view kTied = R"(
  nodes { op: "tokens" outputs: "ids"
          attributes { key: "shape" value { ints: 6 } }
          attributes { key: "vocabulary" value { ints: 9 } } }
  nodes { op: "embedding" module: "words" inputs: "ids" outputs: "x"
          tensors { key: "weight" value: "table" }
          attributes { key: "rows" value { ints: 9 } }
          attributes { key: "features" value { ints: 4 } } }
  nodes { op: "linear_cross_entropy" inputs: "x"
          tensors { key: "weight" value: "table" }
          attributes { key: "features" value { ints: 9 } } }
  layout { tensors { name: "table" shape: [9, 4] } }
  initializers { spread: 1 })";

absl::StatusOr<Graph> ParseWith(std::string_view old = "", std::string_view replacement = "") {
  proto::Graph message;
  CHECK(google::protobuf::TextFormat::ParseFromString(
      absl::StrReplaceAll(kTied, {{old, replacement}}), &message));
  return Graph::Parse(message);
}

TEST(Graph, InfersTypesAndTiesTensorsByName) {
  const Graph graph = Must(ParseWith());
  EXPECT_THAT(graph.values,
              ::testing::ElementsAre(ValueType{{6}, ScalarType::kInt64}, ValueType{{6, 4}}));
  EXPECT_TRUE(graph.nodes[1].shares_tensors);
  EXPECT_EQ(graph.positions(), 6);
  EXPECT_EQ(graph.outputs(), 9);
}

TEST(Graph, AWrongMessageIsRefusedWithItsNode) {
  const auto error = [](std::string_view old, std::string_view replacement) {
    return InputErrorOf(ParseWith(old, replacement));
  };
  EXPECT_THAT(error("\"embedding\"", "\"lookup\""), Mentions("layer words", "no op 'lookup'"));
  EXPECT_THAT(error("inputs: \"ids\"", "inputs: \"x\""), Mentions("layer words", "makes 'x'"));
  EXPECT_THAT(error("inputs: \"x\"", "inputs: \"ids\""), Mentions("1 of floats"));
  EXPECT_THAT(error("outputs: \"x\"", "outputs: \"ids\""), Mentions("'ids' already"));
  EXPECT_THAT(error("\"rows\"", "\"lines\""), Mentions("no attribute 'lines'"));
  EXPECT_THAT(error("[9, 4]", "[4, 9]"), Mentions("[9, 4]", "'table' has [4, 9]"));
  EXPECT_THAT(error("name: \"table\"", "name: \"other\""), Mentions("no weight"));
  EXPECT_THAT(error("ints: 6", "ints: 0"), Mentions("shape [0]"));
  EXPECT_THAT(error("module: \"words\"", "then_applies: \"relu\""), Mentions("cannot be fused"));
}

}  // namespace
}  // namespace tally
