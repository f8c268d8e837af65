// The table of supported dataset ops, and what each input of a dataset node is for.
#pragma once

#include <vector>

#include "headrace/compat/tf_data/importer/dataset.h"

namespace headrace::compat::importer {

// Null if it is not supported.
const DatasetOp* FindDatasetOp(std::string_view name);
// For a node in a function that returns a dataset. There, a call of another such function is a
// dataset op too. It has no `build`, because the dataset that the call returns takes its place.
const DatasetOp* FindDatasetOpInFunction(const graph::Node& node);
// Such a node is a placeholder for a resource, such as a seed generator, that is not used here.
inline bool IsDummy(const graph::Node& node) { return node.op.starts_with("Dummy"); }

// An attr that names a function.
struct FunctionAttr {
  char letter;  // In DatasetOp::signature.
  const char* attr;
  const char* types_attr;  // Lists the types of the values that the function captures.
  bool returns_dataset;
};

struct InputSpec {
  enum class Use { kDataset, kArgument, kCapture, kIgnored };

  Use use = Use::kIgnored;
  ops::Type type = ops::Type::kVariant;
  int rank = -1;      // For an argument. -1: any.
  size_t callee = 0;  // For a captured value: the function that it belongs to.
};

struct NodeSignature {
  std::vector<InputSpec> inputs;  // One for each of the node's inputs.
  std::vector<FunctionAttr> callees;
};

// Expands the op's signature by the node's attrs. An error names the node.
StatusOr<NodeSignature> SignatureOf(const DatasetOp& op, const graph::Node& node);

}  // namespace headrace::compat::importer
