// The nodes of a function, or of the graph itself, by name.
#pragma once

#include <string_view>
#include <unordered_map>

#include "headrace/graph/graph.h"

namespace headrace::compat::importer {

// Borrows the function.
class Body {
 public:
  explicit Body(const graph::Function& function) {
    for (const graph::Node& node : function.nodes) nodes_.emplace(node.name, &node);
  }

  // Null for an input of the function, and for a name that is missing.
  const graph::Node* Find(std::string_view name) const {
    const auto found = nodes_.find(name);
    return found == nodes_.end() ? nullptr : found->second;
  }

  // The node that makes this value, behind any that pass it on.
  const graph::Node* Maker(const graph::Endpoint& value, std::string_view passing = "") const {
    const graph::Node* node = Find(value.node);
    for (int hops = 0; hops < kHopsMax && node && !node->inputs.empty(); ++hops) {
      if (node->op != "Identity" && node->op != passing) break;
      node = Find(node->inputs[0].node);
    }
    return node;
  }

  // None unless the node is a sound Const.
  static std::optional<Tensor> ConstantOf(const graph::Node* node) {
    if (!node || node->op != "Const") return std::nullopt;
    return ops::AttrReader(node->attrs).TensorAt("value");
  }

 private:
  static constexpr int kHopsMax = 64;

  std::unordered_map<std::string_view, const graph::Node*> nodes_;
};

}  // namespace headrace::compat::importer
