// What each input of a dataset node is for.
#pragma once

#include <vector>

#include "headrace/compat/tf_data/importer/dataset.h"

namespace headrace::compat::importer {

// A letter of Kind::slots that stands for a function.
struct CalleeSlot {
  char letter;
  const char* attr;
  const char* types_attr;  // Of its captured values.
  bool gives_dataset;
};

struct Slot {
  enum class Use { kDataset, kArgument, kCapture, kNone };

  Use use = Use::kNone;
  ops::Type type = ops::Type::kVariant;
  int rank = -1;      // Of an argument. -1: any.
  size_t callee = 0;  // Of a capture.
};

struct Layout {
  std::vector<Slot> slots;  // One for each of the node's inputs.
  std::vector<CalleeSlot> callees;
};

// An error names the node.
StatusOr<Layout> LayoutOf(const Kind& kind, const graph::Node& node);

}  // namespace headrace::compat::importer
