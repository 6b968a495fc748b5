// A tile of queries at a time, for all heads at once, against all the keys that they may see. The
// products are cuBLAS's. Only a tile's scores are ever held, and backward works them out again.

#include <algorithm>
#include <vector>

#include "cuda/ops/operators.h"

namespace tally::cuda {
namespace {

class Attention final : public Operator {
 public:
  explicit Attention(const OpSpec& spec)
      : Operator(spec),
        shape_(AttentionShapeOf(*spec.node)),
        matrices_(static_cast<int>(spec.examples * shape_.heads)) {
    const int64_t by_query = matrices_ * shape_.queries * shape_.width;
    const int64_t by_key = matrices_ * shape_.keys * shape_.width;
    const int64_t tile = matrices_ * std::min(kTile, shape_.queries) * shape_.keys;
    int slot = 0;
    const auto reserve = [&](int64_t size, Type type) {
      return resources().ReserveTemporary(slot++, size * BytesOf(type));
    };
    products_ = reserve(tile, Type::kFloat);
    shares_ = reserve(tile, spec.type);
    q_ = reserve(by_query, spec.type);
    k_ = reserve(by_key, spec.type);
    v_ = reserve(by_key, spec.type);
    result_ = reserve(by_query, spec.type);
    if (spec.dy) {
      by_shares_ = reserve(tile, Type::kFloat);
      by_products_ = reserve(tile, spec.type);
      dy_ = reserve(by_query, spec.type);
      dk_ = reserve(by_key, Type::kFloat);
      dv_ = reserve(by_key, Type::kFloat);
    }
    for (int64_t first = 0; first < shape_.queries; first += kTile)
      tiles_.push_back(PlanTile(first));
  }

  void Forward(const Pass& /*pass*/) override {
    SplitInputs();
    for (const Tile& tile : tiles_) {
      Multiply(tile.compare, {At(q_, tile.at), k_.get(), products_.get()});
      Launch(Shares(tile, /*is_backward=*/false));
      Multiply(tile.by_query, {shares_.get(), v_.get(), At(result_, tile.at)});
    }
    Join(NumbersOf(result_), ByQuery(shape_.out(), spec().y));
  }

  void Backward(const Pass& /*pass*/) override {
    SplitInputs();
    Split(ByQuery(shape_.out(), spec().dy), dy_);
    for (const Reserved sums : {dk_, dv_})
      resources().stream().Zero(sums.get(), FloatBytes(matrices_ * shape_.keys * shape_.width));
    for (const Tile& tile : tiles_) {
      Multiply(tile.compare, {At(q_, tile.at), k_.get(), products_.get()});
      Multiply(tile.compare, {At(dy_, tile.at), v_.get(), by_shares_.get()});
      Launch(Shares(tile, /*is_backward=*/true));
      Multiply(tile.by_key, {shares_.get(), At(dy_, tile.at), dv_.get()});
      Multiply(tile.by_key, {by_products_.get(), At(q_, tile.at), dk_.get()});
      Multiply(tile.by_query, {by_products_.get(), k_.get(), At(result_, tile.at)});
    }
    const std::vector<Reserved>& dx = spec().input_gradients;
    Join(NumbersOf(result_), ByQuery(shape_.q, dx[shape_.q.input]));
    Join({dk_.get(), Type::kFloat}, ByKey(shape_.k, dx[shape_.k.input]));
    Join({dv_.get(), Type::kFloat}, ByKey(shape_.v, dx[shape_.v.input]));
  }

 private:
  static constexpr int64_t kTile = 128;  // It keeps each tile's start aligned.

  struct Tile {
    int first;
    int64_t at;           // Its first query's place in a head.
    Multiplier compare;   // Rows by query and by key make a tile.
    Multiplier by_query;  // A tile and rows by key make rows by query.
    Multiplier by_key;    // A tile and rows by query add to rows by key.
  };

  Tile PlanTile(int64_t first) {
    const auto queries = static_cast<int>(std::min(kTile, shape_.queries - first));
    const auto keys = static_cast<int>(shape_.KeysBefore(first + queries));
    const auto width = static_cast<int>(shape_.width);
    const Type type = spec().type;
    const MatrixProduct::Operand by_query{type, false, shape_.queries * width};
    const int64_t by_key = shape_.keys * width;
    const int64_t size = int64_t{queries} * keys;
    Tile tile{static_cast<int>(first), first * width};
    tile.compare = PlanProduct({matrices_,
                                queries,
                                keys,
                                width,
                                by_query,
                                {type, true, by_key},
                                {Type::kFloat, false, size}});
    tile.by_query = PlanProduct(
        {matrices_, queries, width, keys, {type, false, size}, {type, false, by_key}, by_query});
    if (!spec().dy) return tile;
    MatrixProduct to_keys{matrices_,
                          keys,
                          width,
                          queries,
                          {type, true, size},
                          by_query,
                          {Type::kFloat, false, by_key}};
    to_keys.adds = true;
    tile.by_key = PlanProduct(to_keys);
    return tile;
  }

  Heads HeadsOf(AttentionShape::Operand operand, int64_t positions, int64_t group,
                Reserved array) const {
    return {operand,
            static_cast<int>(positions),
            static_cast<int>(shape_.heads),
            static_cast<int>(group),
            static_cast<int>(shape_.width),
            NumbersOf(array)};
  }
  Heads ByQuery(AttentionShape::Operand operand, Reserved array) const {
    return HeadsOf(operand, shape_.queries, 1, array);
  }
  Heads ByKey(AttentionShape::Operand operand, Reserved array) const {
    return HeadsOf(operand, shape_.keys, shape_.group(), array);
  }

  void Split(const Heads& from, Reserved to) const {
    Launch(SplitHeads{{matrices_ * from.positions * from.width}, from, NumbersOf(to)});
  }
  void Join(Numbers from, const Heads& to) const {
    if (to.numbers.data != nullptr)
      Launch(JoinHeads{{matrices_ / to.group * to.positions * to.width}, from, to});
  }
  void SplitInputs() const {
    const std::vector<Reserved>& x = spec().inputs;
    Split(ByQuery(shape_.q, x[shape_.q.input]), q_);
    Split(ByKey(shape_.k, x[shape_.k.input]), k_);
    Split(ByKey(shape_.v, x[shape_.v.input]), v_);
  }

  ShareKeys Shares(const Tile& tile, bool is_backward) const {
    const MatrixProduct& size = tile.compare.product;
    const Dropout dropout = DropoutOf(node());
    return {{matrices_ * size.rows, size.columns},
            shape_,
            tile.first,
            size.rows,
            shape_.scale(),
            shape_.mask_size > 0 ? spec().inputs.back().get<bool>() : nullptr,
            dropout,
            spec().training && dropout.rate > 0 ? arguments() : nullptr,
            products_.get<float>(),
            NumbersOf(shares_),
            is_backward ? by_shares_.get<float>() : nullptr,
            NumbersOf(by_products_)};
  }

  AttentionShape shape_;
  int matrices_;
  std::vector<Tile> tiles_;
  // Tiles, and their gradients.
  Reserved products_;
  Reserved shares_;
  Reserved by_products_;
  Reserved by_shares_;
  // By head. The result is y going forward, and the queries' gradient going backward.
  Reserved q_;
  Reserved k_;
  Reserved v_;
  Reserved result_;
  Reserved dy_;
  Reserved dk_;
  Reserved dv_;
};

}  // namespace

OperatorTable AttentionOperators() { return {{"attention", {Make<Attention>}}}; }

}  // namespace tally::cuda
