#include "headrace/pipeline/mix_tree.h"

#include <algorithm>
#include <tuple>

#include "headrace/base/random.h"
#include "headrace/pipeline/effect.h"

namespace headrace {
namespace {

// How many of the first `count` positions are chosen, if `part` of every `whole` are, and that is
// at most half. It is count * part / whole, rounded down after a random offset below 1 is added.
//
// The offset is uniform at every count, so every position is chosen with the same chance, and no
// rank or row of a batch is favoured. It changes by at most part / whole from one count to the
// next, so the result never falls. To be both, it is the height of a point that moves round a
// circle, from one random place to the next in each `span` of counts.
uint64_t CountChosen(uint64_t count, uint64_t part, uint64_t whole, uint64_t key) {
  if (count == 0 || part == 0) return 0;
  const uint64_t span = DivideUp(whole, part);
  const uint64_t circle = 2 * whole;
  const uint64_t from = Random(key + Scramble(count / span)).Below(circle);
  const uint64_t to = Random(key + Scramble(count / span + 1)).Below(circle);
  const uint64_t ahead = to >= from ? to - from : circle - (from - to);
  const uint64_t way = std::min(ahead, circle - ahead);
  const auto moved = static_cast<uint64_t>(__uint128_t{way} * (count % span) / span);
  uint64_t point = from + (way == ahead ? moved : circle - moved);
  if (point >= circle) point -= circle;
  const uint64_t offset = point < whole ? point : circle - 1 - point;
  return static_cast<uint64_t>((__uint128_t{count} * part + offset) / whole);
}

bool EndsSooner(const MixTree::Leaf& a, const MixTree::Leaf& b) {
  return __uint128_t{a.length} * b.weight < __uint128_t{b.length} * a.weight;
}

}  // namespace

MixTree::MixTree(std::vector<Leaf> leaves) {
  std::ranges::sort(leaves, {}, [](const Leaf& leaf) { return std::tie(leaf.weight, leaf.key); });
  std::vector<Endings> endings;
  for (const Leaf& leaf : leaves) {
    nodes_.push_back({.key = leaf.key, .weight = leaf.weight, .input = leaf.input});
    endings.push_back(leaf.length == kEndless ? Endings() : Endings{&leaf});
  }
  // Parents are made in the order of their weights, so the lightest node heads one of two queues.
  auto next_parent = static_cast<uint32_t>(leaves.size());
  uint32_t next_leaf = 0;
  const auto take_lightest = [&] {
    const bool is_leaf =
        next_leaf < leaves.size() &&
        (next_parent == nodes_.size() || nodes_[next_leaf].weight <= nodes_[next_parent].weight);
    return is_leaf ? next_leaf++ : next_parent++;
  };
  for (size_t joins = 1; joins < leaves.size(); ++joins) {
    const std::array children = {take_lightest(), take_lightest()};
    endings.push_back(
        Join(children, {std::move(endings[children[0]]), std::move(endings[children[1]])}));
  }
}

// Each leaf that ends closes a stretch, at the counts that exact proportions would have by then.
MixTree::Endings MixTree::Join(std::array<uint32_t, 2> children,
                               const std::array<Endings, 2>& endings) {
  std::array weights = {nodes_[children[0]].weight, nodes_[children[1]].weight};  // Still drawn.
  Node node{.key = MixKey(nodes_[children[0]].key, nodes_[children[1]].key),
            .weight = weights[0] + weights[1],
            .children = children};
  std::array<uint64_t, 2> ended{};  // The lengths of the leaves that have.
  std::array<uint64_t, 2> given{};  // Before the next stretch.
  const auto add_stretch = [&](uint64_t left, uint64_t right) {
    node.stretches.push_back({given[0] + given[1], given[0], left, left + right});
    given = {given[0] + left, given[1] + right};
  };
  Endings merged;
  std::array<std::span<const Leaf* const>, 2> coming = {endings[0], endings[1]};
  while (!coming[0].empty() || !coming[1].empty()) {
    const bool is_right =
        coming[0].empty() || (!coming[1].empty() && EndsSooner(*coming[1][0], *coming[0][0]));
    const size_t side = is_right ? 1 : 0;
    const Leaf& leaf = *coming[side][0];
    coming[side] = coming[side].subspan(1);
    const auto due = [&](size_t i) {
      return ended[i] + (__uint128_t{weights[i]} * leaf.length + leaf.weight / 2) / leaf.weight;
    };
    if (due(0) + due(1) > kLengthMax) break;  // Beside an endless leaf, the rest never end.
    if (due(0) + due(1) > given[0] + given[1]) {
      add_stretch(static_cast<uint64_t>(due(0)) - given[0],
                  static_cast<uint64_t>(due(1)) - given[1]);
    }
    ended[side] += leaf.length;
    weights[side] -= leaf.weight;
    merged.push_back(&leaf);
  }
  if (weights[0] + weights[1] > 0) add_stretch(weights[0], weights[1]);
  nodes_.push_back(std::move(node));
  return merged;
}

uint64_t MixTree::Node::CountLeft(uint64_t count) const {
  const Stretch& stretch = std::ranges::upper_bound(stretches, count, {}, &Stretch::start)[-1];
  const uint64_t within = count - stretch.start;
  const uint64_t fewer = std::min(stretch.left, stretch.total - stretch.left);
  const uint64_t chosen = CountChosen(within, fewer, stretch.total, Scramble(key + stretch.start));
  return stretch.left_before + (fewer == stretch.left ? chosen : within - chosen);
}

MixDraw MixTree::At(uint64_t position) const {
  const Node* node = &nodes_.back();
  while (!node->stretches.empty()) {
    const uint64_t left = node->CountLeft(position);
    const bool goes_left = node->CountLeft(position + 1) > left;
    position = goes_left ? left : position - left;
    node = &nodes_[node->children[goes_left ? 0 : 1]];
  }
  return {node->input, position};
}

void MixTree::Count(uint64_t begin, uint64_t end, std::span<uint64_t> counts) const {
  CountIn(nodes_.back(), begin, end, counts);
}

void MixTree::CountIn(const Node& node, uint64_t begin, uint64_t end,
                      std::span<uint64_t> counts) const {
  if (begin == end) return;
  if (node.stretches.empty()) {
    counts[node.input] += end - begin;
    return;
  }
  const uint64_t left_begin = node.CountLeft(begin);
  const uint64_t left_end = node.CountLeft(end);
  CountIn(nodes_[node.children[0]], left_begin, left_end, counts);
  CountIn(nodes_[node.children[1]], begin - left_begin, end - left_end, counts);
}

}  // namespace headrace
