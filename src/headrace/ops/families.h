// The families of ops, each of which has a file. A new one is added to both lists.
#pragma once

#include <vector>

#include "headrace/ops/op.h"

namespace headrace::ops {

extern const OpTable kArithmeticOps, kBoxOps, kCheckpointOps, kColorOps, kExampleOps, kFillOps,
    kFlowOps, kImageFileOps, kIndexingOps, kLayerOps, kLayoutOps, kListOps, kLogicOps, kMatrixOps,
    kOptimizerOps, kParsingOps, kRaggedOps, kRandomOps, kReductionOps, kResizingOps, kShapeOps,
    kSliceOps, kSoftmaxOps, kStackOps, kStringOps, kSummaryOps, kTableOps, kTextOps, kVariableOps;

struct Family {
  const char* name;  // As the docs show it. Neighbours may share one.
  OpTable ops;
};

inline std::vector<Family> Families() {
  return {
      {"Control flow", kFlowOps},
      {"Arithmetic", kArithmeticOps},
      {"Logic", kLogicOps},
      {"Reductions", kReductionOps},
      {"Matrices", kMatrixOps},
      {"Layers", kLayerOps},
      {"Softmax", kSoftmaxOps},
      {"Shapes", kShapeOps},
      {"Fills", kFillOps},
      {"Random", kRandomOps},
      {"Layout", kLayoutOps},
      {"Slices", kSliceOps},
      {"Indexing", kIndexingOps},
      {"Sparse and ragged tensors", kRaggedOps},
      {"Variables", kVariableOps},
      {"Optimisers", kOptimizerOps},
      {"Lists", kListOps},
      {"Stacks and optionals", kStackOps},
      {"Strings", kStringOps},
      {"Strings", kTextOps},
      {"Lookup tables", kTableOps},
      {"Reading and parsing", kParsingOps},
      {"Reading and parsing", kExampleOps},
      {"Images", kImageFileOps},
      {"Images", kBoxOps},
      {"Images", kResizingOps},
      {"Images", kColorOps},
      {"Summaries", kSummaryOps},
      {"Checkpoints", kCheckpointOps},
  };
}

}  // namespace headrace::ops
