// Interleaves inputs at fixed weights, by integer arithmetic.
//
// The inputs are the leaves of a Huffman tree. Each node divides the positions that reach it
// between its two children, and can tell how many of the first n went to each. So a lookup takes
// about log2(inputs) steps. Changing anything here changes users' batches.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace headrace {

// Sample `index` of input number `input`.
struct MixDraw {
  bool operator==(const MixDraw&) const = default;

  uint32_t input = 0;
  uint64_t index = 0;
};

// Immutable, and so thread-safe.
class MixTree {
 public:
  struct Leaf {
    uint32_t input = 0;
    uint64_t key = 0;     // Keys the order. The leaves' own order does not matter.
    uint64_t weight = 0;  // Positive. All add up to at most kLengthMax.
    uint64_t length = 0;  // Positive, or kEndless. The others add up to at most kLengthMax.
  };

  // It takes at least one leaf. When one has given its length, the others go on.
  explicit MixTree(std::vector<Leaf> leaves);

  // Here and below, positions are within the sum of the lengths.
  MixDraw At(uint64_t position) const;
  // Adds to `counts[input]` how many of the positions from `begin` up to `end` are that input's.
  void Count(uint64_t begin, uint64_t end, std::span<uint64_t> counts) const;

 private:
  // From a node's position `start` on, `left` of every `total` go to its first child.
  struct Stretch {
    uint64_t start = 0;
    uint64_t left_before = 0;
    uint64_t left = 0;
    uint64_t total = 0;
  };
  struct Node {
    // How many of its first `count` positions go to its first child.
    uint64_t CountLeft(uint64_t count) const;

    uint64_t key = 0;
    uint64_t weight = 0;
    uint32_t input = 0;                  // Of a leaf.
    std::array<uint32_t, 2> children{};  // Of any other node.
    std::vector<Stretch> stretches;      // None for a leaf. The next begins when a leaf ends.
  };
  // Leaves that have an end, in the order in which they reach it.
  using Endings = std::vector<const Leaf*>;

  // Adds the parent of two nodes, and returns its endings.
  Endings Join(std::array<uint32_t, 2> children, const std::array<Endings, 2>& endings);
  void CountIn(const Node& node, uint64_t begin, uint64_t end, std::span<uint64_t> counts) const;

  std::vector<Node> nodes_;  // The root is last.
};

}  // namespace headrace
