#include "cuda/ops/operators.h"

#include <cstddef>

#include "absl/base/no_destructor.h"

namespace tally::cuda {

Operator::Multiplier Operator::PlanProduct(MatrixProduct product) {
  product.tf32 = spec_.options.tf32;
  const MatrixPlan* plan = resources().Plan(product);
  if (plan == nullptr) NoteSlow();
  return {product, plan};
}

void Operator::Multiply(const Multiplier& multiplier, const MatrixArrays& arrays) const {
  if (multiplier.plan == nullptr) return Launch(MultiplyMatrices{multiplier.product, arrays});
  multiplier.plan->Run(arrays, resources().scratch());
}

void Operator::CopyValue(Reserved from, Reserved to) const {
  if (!to || to.get() == from.get()) return;
  resources().stream().Copy(from.get<std::byte>(), to.get<std::byte>(),
                            int64_t{OutputSize()} * BytesOf(spec_.type));
}

const OperatorEntry& OperatorOf(const GraphNode& node) {
  static const absl::NoDestructor<OperatorTable> all([] {
    OperatorTable table;
    for (const auto family :
         {AttentionOperators, ElementwiseOperators, InputOperators, LossOperators, MapOperators,
          MoveOperators, NormOperators, PoolOperators, ProductOperators, RowOperators}) {
      table.merge(family());
    }
    return table;
  }());
  return all->at(node.message.op());
}

}  // namespace tally::cuda
