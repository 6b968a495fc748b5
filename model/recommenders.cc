#include "model/recommenders.h"

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "job/embedding_rules.h"
#include "model/layers.h"

namespace tally {
namespace {

using Preset = proto::Model::Preset;
using Value = GraphBuilder::Value;

class Recommender {
 public:
  Recommender(const proto::Job& job, GraphBuilder& graph)
      : job_(job), preset_(job.model().preset()), graph_(graph) {}

  Value Build() {
    graph_.Begin("", "input");
    graph_.BlameOn("model.input", /*names_layer=*/false);
    if (const int64_t width = job_.model().input(0); width > 0)
      others_ = graph_.Add("input", {}, {{"shape", width}});
    const Value rows = AddTables();
    graph_.BlameOn("model.preset", /*names_layer=*/true);
    if (preset_.name() == Preset::MATRIX_FACTORIZATION) return Factorization(rows);
    if (preset_.name() == Preset::DLRM) return Dlrm(rows);
    return AddLayers(job_, Joined(rows, others_), graph_);
  }

 private:
  int64_t tables() const { return job_.data().train().ids_size(); }

  Value AddTables() {
    const int64_t biases = preset_.name() == Preset::MATRIX_FACTORIZATION ? 1 : 0;
    int64_t width = 0;
    for (const std::string& column : job_.data().train().ids()) {
      const proto::Embeddings settings = EmbeddingsOf(job_, column);
      proto::EmbeddingTable& table = *graph_.message().mutable_layout()->add_embeddings();
      table.set_name(absl::StrCat("embeddings.", column, ".weight"));
      table.set_features(settings.features() + biases);
      table.set_seed(job_.seed());
      table.set_deviation(static_cast<float>(settings.deviation()));
      table.set_min_count(settings.min_count());
      table.set_expire_after_steps(settings.expire_after_steps());
      width += table.features();
    }
    graph_.Begin("embeddings", "embeddings");
    graph_.BlameOn("model.embeddings", /*names_layer=*/false);
    return graph_.Add("rows", {}, {{"shape", width}});
  }

  Value Reshaped(const Value& x, const Shape& shape) {
    return graph_.Add("reshape", {x}, {{"shape", shape}});
  }

  // Both are flat, and so is the result.
  Value Joined(const Value& left, const std::optional<Value>& right) {
    if (!right) return left;
    const Value both = graph_.Add("concat", {Reshaped(left, {left.type.size(), 1}),
                                             Reshaped(*right, {right->type.size(), 1})});
    return Reshaped(both, {both.type.size()});
  }

  // As PyTorch starts one.
  Value Linear(const std::string& name, const Value& x, int64_t features) {
    const auto spread = static_cast<float>(1 / std::sqrt(static_cast<double>(x.type.size())));
    graph_.Begin(name, "linear");
    return graph_.Add("linear", {x}, {{"features", features}},
                      {{"weight", Uniform(spread)}, {"bias", Uniform(spread)}});
  }

  // Named as torch.nn.Sequential would name it, with a ReLU after each hidden layer.
  Value Mlp(const std::string& name, Value x, const Sizes& hidden, int64_t features) {
    int layer = 0;
    for (const int64_t width : hidden) {
      x = Linear(absl::StrCat(name, ".", layer++), x, width);
      x = Relu(absl::StrCat(name, ".", layer++), x);
    }
    return Linear(absl::StrCat(name, ".", layer), x, features);
  }

  Value Relu(const std::string& name, const Value& x) {
    graph_.Begin(name, "relu");
    return graph_.Add("activation", {x}, {{"function", "relu"}});
  }

  // The dot product of two rows, plus the bias at the end of each, plus a term of all else.
  Value Factorization(const Value& rows) {
    const int64_t features = rows.type.size() / 2 - 1;
    const auto of_both = [&](const char* function, Range within) {
      return graph_.Add("map", {rows, rows},
                        {{"function", function},
                         {"shape", within.size()},
                         {"strides", Shape{1, 1}},
                         {"offsets", Shape{within.lo, features + 1 + within.lo}}});
    };
    graph_.Begin("product", "dot");
    const Value products = Reshaped(of_both("multiply", {0, features}), {1, features, 1});
    const Value dot = Reshaped(graph_.Add("reduce", {products}, {{"function", "sum"}}), {1});
    const Value own = graph_.Add("add", {dot, of_both("add", {features, features + 1})});
    if (others_) return graph_.Add("add", {own, Linear("linear", *others_, 1)});
    graph_.Begin("linear", "linear");
    const Value bias = graph_.Add("parameter", {}, {{"shape", 1}, {"stored", 1}},
                                  {{"weight", Constant(0), "linear.bias"}});
    return graph_.Add("add", {own, bias});
  }

  // Naumov et al., 2019: the other columns become one more row, and the dot products of all pairs
  // of rows join that one. Without such columns, they join the rows themselves.
  Value Dlrm(const Value& rows) {
    const int64_t features = rows.type.size() / tables();
    std::optional<Value> dense;
    if (others_) {
      dense = Relu(absl::StrCat("bottom.", 2 * preset_.bottom_size() + 1),
                   Mlp("bottom", *others_, preset_.bottom(), features));
    }
    graph_.Begin("interactions", "dot");
    const int64_t count = tables() + (dense ? 1 : 0);
    const Value all = Reshaped(Joined(rows, dense), {count, features});
    const Value dots = graph_.Add("matmul", {all, all}, {{"transposed", true}});
    const Value joined =
        Joined(dense.value_or(rows), count > 1 ? std::optional(BelowDiagonal(dots)) : std::nullopt);
    return Mlp("top", joined, preset_.top(), preset_.classes());
  }

  // Row by row.
  Value BelowDiagonal(const Value& square) {
    const int64_t count = square.type.shape[0];
    Shape places;
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t column = 0; column < row; ++column) places.push_back(row * count + column);
    }
    Attribute data("");
    data.message.set_data(reinterpret_cast<const char*>(places.data()),
                          places.size() * sizeof(int64_t));
    const Value list = graph_.Add("constant", {}, {{"data", data}, {"element", "int64"}});
    const Value indices = graph_.Add("map", {list},
                                     {{"function", "copy"},
                                      {"shape", Shape{1, std::ssize(places)}},
                                      {"strides", Shape{0, 1}},
                                      {"offsets", 0},
                                      {"element", "int64"}});
    return Reshaped(graph_.Add("gather", {Reshaped(square, {1, count * count, 1}), indices}),
                    {std::ssize(places)});
  }

  const proto::Job& job_;
  const Preset& preset_;
  GraphBuilder& graph_;
  std::optional<Value> others_;  // The columns that are not ids.
};

}  // namespace

Value AddRecommender(const proto::Job& job, GraphBuilder& graph) {
  return Recommender(job, graph).Build();
}

}  // namespace tally
