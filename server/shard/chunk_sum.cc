#include "server/shard/chunk_sum.h"

#include <iterator>
#include <utility>

namespace tally {

int64_t ChunkSum::Insert(Node node, Value value) {
  int64_t fresh = node.size();
  for (const auto& [held, unused] : nodes_) {
    if (held.Contains(node)) return 0;
    if (node.Contains(held)) fresh -= held.size();
  }
  std::erase_if(nodes_, [&](const auto& entry) { return node.Contains(entry.first); });
  nodes_.emplace(node, std::move(value));
  return fresh;
}

std::optional<ChunkSum::Addition> ChunkSum::TakeAddition() {
  for (auto left = nodes_.begin(); left != nodes_.end(); ++left) {
    const auto right = std::next(left);
    if (right == nodes_.end()) break;
    auto& [left_node, left_value] = *left;
    auto& [right_node, right_value] = *right;
    if (!left_value || !right_value || tree_.Sibling(left_node) != right_node) continue;
    const Node sum = tree_.Parent(left_node);
    if (sum == tree_.root()) break;

    Addition addition{sum, *std::move(left_value), *std::move(right_value)};
    nodes_.erase(left, std::next(right));
    nodes_.emplace(sum, std::nullopt);
    return addition;
  }
  return std::nullopt;
}

void ChunkSum::Complete(Node sum, Value value) {
  if (const auto found = nodes_.find(sum); found != nodes_.end()) found->second = std::move(value);
}

std::vector<ChunkSum::Value> ChunkSum::TakeRoot() {
  // Two nodes that cover the root can only be its children.
  if (nodes_.size() > 2 || FirstMissing() < tree_.root().hi) return {};
  std::vector<Value> values;
  for (const auto& [node, value] : nodes_) {
    if (!value) return {};
    values.push_back(*value);
  }
  nodes_ = {{tree_.root(), std::nullopt}};
  return values;
}

int64_t ChunkSum::FirstMissing() const {
  int64_t missing = 0;
  for (const auto& [node, unused] : nodes_) {
    if (node.lo != missing) break;
    missing = node.hi;
  }
  return missing;
}

}  // namespace tally
