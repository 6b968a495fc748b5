#include "worker/step_sum.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace tally {

void StepSum::Lease(Range slices) { lease_ = slices; }

std::vector<int64_t> StepSum::Owed(size_t most) const {
  std::vector<int64_t> owed;
  for (int64_t slice = lease_.lo; slice < lease_.hi && owed.size() < most; ++slice) {
    if (!claimed_[slice]) owed.push_back(slice);
  }
  return owed;
}

void StepSum::Claim(int64_t slice) {
  claimed_[slice] = true;
  running_.insert(slice);
}

void StepSum::Unclaim(int64_t slice) {
  claimed_[slice] = false;
  running_.erase(slice);
}

std::vector<StepSum::Partial> StepSum::TakeAddends(int64_t slice) {
  std::vector<Partial> addends;
  for (Node node = SumTree::Leaf(slice); AwaitsSibling(node); node = tree_.Parent(node)) {
    const Node sibling = tree_.Sibling(node);
    if (!HoldsAllOf(sibling)) break;
    addends.push_back(std::move(held_.at({sibling, 0})));
    for (int band = 0; band < bands_; ++band) held_.erase({sibling, band});
  }
  return addends;
}

StepSum::Folding StepSum::FoldingOf(int64_t slice) const {
  const Node leaf = SumTree::Leaf(slice);
  if (!AwaitsSibling(leaf)) return Folding::kAny;
  const Node sibling = tree_.Sibling(leaf);
  if (HoldsAllOf(sibling)) return Folding::kSiblingIsFinished;
  if (RunsIn(sibling)) return Folding::kSiblingIsRunning;
  const Node pair = tree_.Parent(leaf);
  return AwaitsSibling(pair) && RunsIn(tree_.Sibling(pair)) ? Folding::kCousinIsRunning
                                                            : Folding::kAny;
}

void StepSum::Insert(Partial partial) {
  if (partial.band == 0)
    running_.erase(running_.lower_bound(partial.node.lo), running_.lower_bound(partial.node.hi));
  const Key key{partial.node, partial.band};
  held_.emplace(key, std::move(partial));
}

std::optional<StepSum::Addition> StepSum::TakeAddition() {
  for (const auto& [key, unused] : held_) {
    const auto [left, band] = key;
    if (!AwaitsSibling(left)) continue;
    if (auto right = held_.extract({tree_.Sibling(left), band})) {
      return Addition{std::move(held_.extract({left, band}).mapped()), std::move(right.mapped())};
    }
  }
  return std::nullopt;
}

std::optional<StepSum::Partial> StepSum::TakeFinished() {
  for (const auto& [key, unused] : held_) {
    const auto [node, band] = key;
    if (AwaitsSibling(node)) continue;
    int& taken = finished_.try_emplace(node, bands_).first->second;
    if (band == taken - 1) return std::move(held_.extract({node, --taken}).mapped());
  }
  return std::nullopt;
}

bool StepSum::RunsIn(Node node) const {
  return running_.lower_bound(node.lo) != running_.lower_bound(node.hi);
}

bool StepSum::HoldsAllOf(Node node) const {
  return std::ranges::all_of(std::views::iota(0, bands_),
                             [&](int band) { return held_.contains({node, band}); });
}

bool StepSum::AwaitsSibling(Node node) const {
  // What one band has settled holds for the others, whatever the lease does meanwhile.
  if (const std::optional<Node> finished = FinishedAt(node)) return *finished != node;
  if (node == tree_.root() || (leave_root_ && tree_.Parent(node) == tree_.root())) return false;
  const Node sibling = tree_.Sibling(node);
  return !FinishedAt(sibling) &&
         std::ranges::all_of(std::views::iota(sibling.lo, sibling.hi), [&](int64_t slice) {
           return claimed_[slice] || lease_.Contains(slice);
         });
}

std::optional<Node> StepSum::FinishedAt(Node node) const {
  for (const auto& [finished, unused] : finished_) {
    if (!finished.Within(node).empty()) return finished;
  }
  return std::nullopt;
}

}  // namespace tally
