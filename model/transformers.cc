#include "model/transformers.h"

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"

namespace tally {
namespace {

using Preset = proto::Model::Preset;
using Value = GraphBuilder::Value;

constexpr float kDeviation = 0.02F;

// The modules that the three are made of. Each takes its name.
class Modules {
 public:
  Modules(const proto::Job& job, GraphBuilder& graph)
      : preset_(job.model().preset()), seed_(job.seed()), graph_(graph) {}

  Value Tokens() {
    graph_.Begin("", "input");
    return graph_.Add("tokens", {},
                      {{"shape", Shape{preset_.context()}}, {"vocabulary", preset_.vocabulary()}});
  }

  Value Embedding(const std::string& name, const Value& tokens) {
    graph_.Begin(name, "embedding");
    return graph_.Add("embedding", {tokens},
                      {{"rows", preset_.vocabulary()}, {"features", preset_.width()}},
                      {{"weight", Normal(kDeviation)}});
  }

  // The first rows of a tensor, for each example.
  Value Rows(const std::string& module, const std::string& tensor, int64_t rows,
             const Shape& stored) {
    graph_.Begin(module, "embedding");
    return graph_.Add("parameter", {},
                      {{"shape", Shape{rows, preset_.width()}}, {"stored", stored}},
                      {{"weight", Normal(kDeviation), tensor}});
  }

  Value Norm(const std::string& name, const Value& x) {
    const bool is_rms = Is(Preset::LLAMA);
    graph_.Begin(name, is_rms ? "rms_norm" : "layer_norm");
    return graph_.Add("layer_norm", {x}, {{"eps", preset_.eps()}, {"rms", is_rms}},
                      WithBias(Constant(1)));
  }

  Value Linear(const std::string& name, const Value& x, int64_t features,
               float deviation = kDeviation) {
    graph_.Begin(name, "linear");
    return graph_.Add("linear", {x}, {{"features", features}, {"transposed", Is(Preset::GPT2)}},
                      WithBias(Normal(deviation)));
  }

  Value Activation(const std::string& name, const char* function, const Value& x) {
    graph_.Begin(name, function);
    return graph_.Add("activation", {x}, {{"function", function}});
  }

  Value Rotary(const Value& x, int64_t heads) {
    return graph_.Add("rotary", {x}, {{"heads", heads}, {"theta", preset_.rope_theta()}});
  }

  Value Attention(const std::string& name, const std::vector<Value>& operands) {
    graph_.Begin(name, "attention");
    Attributes attributes = NextDropout();
    attributes.insert({{"heads", preset_.heads()},
                       {"kv_heads", Is(Preset::LLAMA) ? preset_.kv_heads() : preset_.heads()},
                       {"packed", operands.size() == 1},
                       {"causal", !Is(Preset::VIT)}});
    return graph_.Add("attention", operands, attributes);
  }

  Value Dropout(const std::string& name, const Value& x) {
    if (preset_.dropout() == 0) return x;
    graph_.Begin(name, "dropout");
    return graph_.Add("dropout", {x}, NextDropout());
  }

  Value Add(const std::string& name, const Value& branch, const Value& x) {
    graph_.Begin(name, "residual");
    return graph_.Add("add", {branch, x});
  }

  void Head(const std::string& table, const Value& x) {
    graph_.Begin("lm_head", "linear");
    graph_.Add("linear_cross_entropy", {x}, {{"features", preset_.vocabulary()}},
               {{"weight", Normal(kDeviation), preset_.tied() ? table + ".weight" : ""}});
  }

 private:
  bool Is(Preset::Name name) const { return preset_.name() == name; }

  std::vector<GraphBuilder::Tensor> WithBias(const proto::Initializer& weight) const {
    if (Is(Preset::LLAMA)) return {{"weight", weight}};
    return {{"weight", weight}, {"bias", Constant(0)}};
  }

  Attributes NextDropout() {
    return {{"rate", preset_.dropout()}, {"seed", seed_}, {"layer", dropouts_++}};
  }

  const Preset& preset_;
  uint64_t seed_;
  GraphBuilder& graph_;
  int dropouts_ = 0;
};

void AddGpt2(const Preset& preset, Modules& nn) {
  const int64_t width = preset.width();
  // The layers that write to the residual stream start smaller, the more of them there are.
  const auto narrow =
      static_cast<float>(kDeviation / std::sqrt(2 * static_cast<double>(preset.depth())));
  const Value words = nn.Embedding("transformer.wte", nn.Tokens());
  const Value places =
      nn.Rows("transformer.wpe", "", preset.context(), {preset.positions(), width});
  Value x = nn.Dropout("transformer.drop", nn.Add("transformer", words, places));
  for (int64_t i = 0; i < preset.depth(); ++i) {
    const std::string block = absl::StrCat("transformer.h.", i);
    Value y = nn.Norm(block + ".ln_1", x);
    y = nn.Linear(block + ".attn.c_attn", y, 3 * width);
    y = nn.Attention(block + ".attn", {y});
    y = nn.Linear(block + ".attn.c_proj", y, width, narrow);
    x = nn.Add(block, nn.Dropout(block + ".attn.resid_dropout", y), x);

    y = nn.Norm(block + ".ln_2", x);
    y = nn.Linear(block + ".mlp.c_fc", y, preset.feedforward());
    y = nn.Activation(block + ".mlp.act", "gelu_tanh", y);
    y = nn.Linear(block + ".mlp.c_proj", y, width, narrow);
    x = nn.Add(block, nn.Dropout(block + ".mlp.dropout", y), x);
  }
  nn.Head("transformer.wte", nn.Norm("transformer.ln_f", x));
}

void AddLlama(const Preset& preset, Modules& nn, GraphBuilder& graph) {
  const int64_t width = preset.width();
  const int64_t kv_width = width / preset.heads() * preset.kv_heads();
  Value x = nn.Embedding("model.embed_tokens", nn.Tokens());
  for (int64_t i = 0; i < preset.depth(); ++i) {
    const std::string block = absl::StrCat("model.layers.", i);
    const std::string attention = block + ".self_attn";
    Value y = nn.Norm(block + ".input_layernorm", x);
    const Value q = nn.Rotary(nn.Linear(attention + ".q_proj", y, width), preset.heads());
    const Value k = nn.Rotary(nn.Linear(attention + ".k_proj", y, kv_width), preset.kv_heads());
    const Value v = nn.Linear(attention + ".v_proj", y, kv_width);
    y = nn.Attention(attention, {q, k, v});
    x = nn.Add(block, nn.Linear(attention + ".o_proj", y, width), x);

    y = nn.Norm(block + ".post_attention_layernorm", x);
    const Value gate = nn.Activation(block + ".mlp.act_fn", "silu",
                                     nn.Linear(block + ".mlp.gate_proj", y, preset.feedforward()));
    y = graph.Add("multiply", {gate, nn.Linear(block + ".mlp.up_proj", y, preset.feedforward())});
    x = nn.Add(block, nn.Linear(block + ".mlp.down_proj", y, width), x);
  }
  nn.Head("model.embed_tokens", nn.Norm("model.norm", x));
}

}  // namespace

void AddLanguageModel(const proto::Job& job, GraphBuilder& graph) {
  const Preset& preset = job.model().preset();
  Modules nn(job, graph);
  graph.BlameOn("model.preset", /*names_layer=*/true);
  preset.name() == Preset::GPT2 ? AddGpt2(preset, nn) : AddLlama(preset, nn, graph);
}

Value AddVit(const proto::Job& job, const Value& image, GraphBuilder& graph) {
  const Preset& preset = job.model().preset();
  const int64_t width = preset.width();
  Modules nn(job, graph);
  graph.BlameOn("model.preset", /*names_layer=*/true);
  const auto rows = [&](const std::string& name, int64_t count) {
    return nn.Rows(name, name, count, {1, count, width});
  };
  const Value first = rows("vit.embeddings.cls_token", 1);
  graph.Begin("vit.embeddings.patch_embeddings.projection", "conv");
  Value x = graph.Add("conv", {image},
                      {{"channels", width}, {"kernel", preset.patch()}, {"stride", preset.patch()}},
                      {{"weight", Normal(kDeviation)}, {"bias", Constant(0)}});
  x = graph.Add("concat", {first, graph.Add("pixel_rows", {x})});
  x = nn.Add("vit.embeddings", x, rows("vit.embeddings.position_embeddings", x.type.shape[0]));
  x = nn.Dropout("vit.embeddings.dropout", x);
  for (int64_t i = 0; i < preset.depth(); ++i) {
    const std::string block = absl::StrCat("vit.encoder.layer.", i);
    const std::string attention = block + ".attention.attention";
    Value y = nn.Norm(block + ".layernorm_before", x);
    y = nn.Attention(attention, {nn.Linear(attention + ".query", y, width),
                                 nn.Linear(attention + ".key", y, width),
                                 nn.Linear(attention + ".value", y, width)});
    y = nn.Linear(block + ".attention.output.dense", y, width);
    x = nn.Add(block, nn.Dropout(block + ".attention.output.dropout", y), x);

    y = nn.Norm(block + ".layernorm_after", x);
    y = nn.Linear(block + ".intermediate.dense", y, preset.feedforward());
    y = nn.Activation(block + ".intermediate", "gelu", y);
    y = nn.Linear(block + ".output.dense", y, width);
    x = nn.Add(block, nn.Dropout(block + ".output.dropout", y), x);
  }
  // Only the first row is classified, so the others need no norm.
  graph.Begin("vit.layernorm", "layer_norm");
  x = nn.Norm("vit.layernorm", graph.Add("select", {x}));
  return nn.Linear("classifier", x, preset.classes());
}

}  // namespace tally
