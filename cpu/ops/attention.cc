// One head at a time, and of that a tile of queries against all the keys that they may see. Only
// such a tile's scores are ever held, and backward works them out again. It is all in fp32.

#include <algorithm>
#include <cstdint>
#include <limits>

#include "cpu/ops/families.h"
#include "cpu/products/matrices.h"
#include "cpu/scratch.h"
#include "cpu/vectors/functions.h"
#include "cpu/vectors/score_tile.h"
#include "cpu/vectors/transpose.h"

namespace tally::cpu {
namespace {

constexpr int64_t kTile = kQueriesInTile;

// A tile, or what is as wide as one, and its transpose.
Matrix ByKey(const float* tile) { return {tile, kTile, 1}; }
Matrix ByQuery(const float* tile) { return {tile, 1, kTile}; }

// Some rows of one head, copied into whole panels.
class HeadRows {
 public:
  HeadRows(Matrix from, int64_t rows, int64_t width)
      : row_(RoundUp(width, kPanel)), floats_(rows * row_) {
    CopyInPanels(from, rows, width, floats_.data(), row_);
  }
  Matrix matrix() const { return {floats_.data(), row_, 1}; }

 private:
  int64_t row_;
  Scratch floats_;
};

class Attention final : public Kernel {
 public:
  explicit Attention(const OpSpec& spec)
      : spec_(spec),
        shape_(AttentionShapeOf(*spec.node)),
        dropout_(DropoutOf(*spec.node)),
        drops_(spec.training && dropout_.rate > 0),
        masks_(shape_.mask_size > 0 ? static_cast<const bool*>(spec.inputs.back()) : nullptr) {}

  void Forward(const Pass& pass) override {
    ForEachKvHead([&](Place place, const Keys& keys) {
      ForEachTile(place, [&](const Tile& tile) { Attend(pass, tile, keys); });
    });
  }

  void Backward(const Pass& pass) override {
    ForEachKvHead([&](Place place, const Keys& keys) {
      for (const AttentionShape::Operand& operand : {shape_.k, shape_.v}) {
        float* sums = GradientAt(operand, place);
        for (int64_t key = 0; sums != nullptr && key < shape_.keys; ++key)
          std::fill_n(sums + key * operand.row, shape_.width, 0.0F);
      }
      ForEachTile(place, [&](const Tile& tile) { Differentiate(pass, tile, keys); });
    });
  }

 private:
  struct Place {
    int64_t example;
    int64_t head;
    int64_t position = 0;
  };
  struct Tile {
    Place first_query;
    Place first_key;
    int64_t queries;
    int64_t keys;
  };
  struct Keys {
    HeadRows k;
    HeadRows v;
  };

  int64_t Offset(const AttentionShape::Operand& operand, Place place, int64_t positions) const {
    return (place.example * positions + place.position) * operand.row + operand.offset +
           place.head * shape_.width;
  }
  int64_t InputOffset(const AttentionShape::Operand& operand, Place place) const {
    return Offset(operand, place, spec_.node->in[operand.input].shape[0]);
  }
  int64_t OutputOffset(Place place) const { return Offset(shape_.out(), place, shape_.queries); }
  Matrix InputAt(const AttentionShape::Operand& operand, Place place) const {
    return {static_cast<const float*>(spec_.inputs[operand.input]) + InputOffset(operand, place),
            operand.row, 1};
  }
  float* GradientAt(const AttentionShape::Operand& operand, Place place) const {
    float* dx = spec_.input_gradients[operand.input];
    return dx == nullptr ? nullptr : dx + InputOffset(operand, place);
  }

  template <typename Visit>
  void ForEachKvHead(const Visit& visit) const {
    ParallelFor(spec_.examples * shape_.kv_heads, [&](int64_t i) {
      const Place place{i / shape_.kv_heads, i % shape_.kv_heads};
      visit(place, Keys{{InputAt(shape_.k, place), shape_.keys, shape_.width},
                        {InputAt(shape_.v, place), shape_.keys, shape_.width}});
    });
  }

  // In order, since their gradients for the keys and values are summed.
  template <typename Visit>
  void ForEachTile(Place kv_head, const Visit& visit) const {
    for (int64_t member = 0; member < shape_.group(); ++member) {
      for (int64_t first = 0; first < shape_.queries; first += kTile) {
        const int64_t end = std::min(first + kTile, shape_.queries);
        visit(Tile{{kv_head.example, kv_head.head * shape_.group() + member, first},
                   kv_head,
                   end - first,
                   shape_.KeysBefore(end)});
      }
    }
  }

  // to[key][query] = the product of that row of `by_key` and that row of `by_query`.
  void Compare(const Tile& tile, const HeadRows& by_key, Matrix by_query, float* to) const {
    const Scratch turned(shape_.width * kTile);
    if (tile.queries < kTile) std::fill_n(turned.data(), shape_.width * kTile, 0.0F);
    Transpose(tile.queries, shape_.width, by_query.data, by_query.row, turned.data(), kTile);
    MultiplyInPanels({tile.keys, kTile, shape_.width}, by_key.matrix(), ByKey(turned.data()),
                     {to, kTile});
  }

  void WriteShares(const Tile& tile, const Keys& keys, float* shares) const {
    constexpr float kUnseen = -std::numeric_limits<float>::infinity();
    const auto [example, head, first] = tile.first_query;
    Compare(tile, keys.k, InputAt(shape_.q, tile.first_query), shares);
    for (int64_t key = first + 1; shape_.is_causal && key < tile.keys; ++key)
      std::fill_n(shares + key * kTile, key - first, kUnseen);
    for (int64_t key = 0; masks_ != nullptr && key < tile.keys; ++key) {
      for (int64_t i = 0; i < tile.queries; ++i) {
        if (!shape_.Sees(masks_, example, first + i, key)) shares[key * kTile + i] = kUnseen;
      }
    }
    SoftmaxOverKeys(tile.keys, shape_.scale(), shares);
  }

  // What dropout multiplies each share by.
  void DrawFactors(const Pass& pass, const Tile& tile, float* factors) const {
    const Dropout dropout = dropout_;
    const float scale = dropout.scale();
    const Random draws = dropout.Draws(pass.step.value(), pass.slice);
    const auto [example, head, first] = tile.first_query;
    for (int64_t i = 0; i < kTile; ++i) {
      const int64_t start = shape_.PositionOf(example, head, first + i, 0);
      for (int64_t key = 0; key < tile.keys; ++key)
        factors[key * kTile + i] = scale * static_cast<float>(dropout.Keeps(draws, start + key));
    }
  }

  void Attend(const Pass& pass, const Tile& tile, const Keys& keys) const {
    const int64_t size = tile.keys * kTile;
    const Scratch shares(size);
    WriteShares(tile, keys, shares.data());
    if (drops_) {
      const Scratch factors(size);
      DrawFactors(pass, tile, factors.data());
      MultiplyEach(shares.data(), factors.data(), size, shares.data());
    }
    MultiplyInPanels({tile.queries, shape_.width, tile.keys}, ByQuery(shares.data()),
                     keys.v.matrix(), {spec_.y + OutputOffset(tile.first_query), shape_.out().row});
  }

  void Differentiate(const Pass& pass, const Tile& tile, const Keys& keys) const {
    const int64_t size = tile.keys * kTile;
    const Matrix dy{spec_.dy + OutputOffset(tile.first_query), shape_.out().row, 1};
    const Scratch shares(size);
    const Scratch gradient(size);
    const Scratch dropped(drops_ ? size : 0);
    WriteShares(tile, keys, shares.data());
    Compare(tile, keys.v, dy, gradient.data());
    if (drops_) {
      DrawFactors(pass, tile, dropped.data());
      MultiplyEach(gradient.data(), dropped.data(), size, gradient.data());
      MultiplyEach(shares.data(), dropped.data(), size, dropped.data());
    }
    DifferentiateSoftmaxOverKeys(tile.keys, shape_.scale(), shares.data(), gradient.data());

    const auto add_by_key = [&](const AttentionShape::Operand& operand, const float* weights,
                                Matrix by_query) {
      float* sums = GradientAt(operand, tile.first_key);
      if (sums == nullptr) return;
      const HeadRows rows(by_query, tile.queries, shape_.width);
      MultiplyInPanels({tile.keys, shape_.width, tile.queries}, ByKey(weights), rows.matrix(),
                       {sums, operand.row, /*adds=*/true});
    };
    add_by_key(shape_.v, drops_ ? dropped.data() : shares.data(), dy);
    add_by_key(shape_.k, gradient.data(), InputAt(shape_.q, tile.first_query));
    if (float* dq = GradientAt(shape_.q, tile.first_query)) {
      MultiplyInPanels({tile.queries, shape_.width, tile.keys}, ByQuery(gradient.data()),
                       keys.k.matrix(), {dq, shape_.q.row});
    }
  }

  OpSpec spec_;
  AttentionShape shape_;
  Dropout dropout_;
  bool drops_;
  const bool* masks_;
};

}  // namespace

KernelTable AttentionKernels() { return {{"attention", {Make<Attention>}}}; }

}  // namespace tally::cpu
