// The families of ops, each of which has a file. A new one is added to both lists.
#pragma once

#include <span>
#include <vector>

#include "headrace/ops/op.h"

namespace headrace::ops {

std::span<const OpSpec> ArithmeticOps();
std::span<const OpSpec> BoxOps();
std::span<const OpSpec> CheckpointOps();
std::span<const OpSpec> ColorOps();
std::span<const OpSpec> ExampleOps();
std::span<const OpSpec> FillOps();
std::span<const OpSpec> FlowOps();
std::span<const OpSpec> ImageFileOps();
std::span<const OpSpec> IndexingOps();
std::span<const OpSpec> LayerOps();
std::span<const OpSpec> LayoutOps();
std::span<const OpSpec> ListOps();
std::span<const OpSpec> LogicOps();
std::span<const OpSpec> MatrixOps();
std::span<const OpSpec> OptimizerOps();
std::span<const OpSpec> ParsingOps();
std::span<const OpSpec> RaggedOps();
std::span<const OpSpec> RandomOps();
std::span<const OpSpec> ReductionOps();
std::span<const OpSpec> ResizingOps();
std::span<const OpSpec> ShapeOps();
std::span<const OpSpec> SliceOps();
std::span<const OpSpec> SoftmaxOps();
std::span<const OpSpec> StashOps();
std::span<const OpSpec> StringOps();
std::span<const OpSpec> SummaryOps();
std::span<const OpSpec> TableOps();
std::span<const OpSpec> TallyOps();
std::span<const OpSpec> TextOps();
std::span<const OpSpec> VariableOps();

struct Family {
  const char* name;  // As the docs show it. Neighbours may share one.
  std::span<const OpSpec> ops;
};

inline std::vector<Family> Families() {
  return {
      {"Control flow", FlowOps()},
      {"Arithmetic", ArithmeticOps()},
      {"Logic", LogicOps()},
      {"Reductions", ReductionOps()},
      {"Reductions", TallyOps()},
      {"Matrices", MatrixOps()},
      {"Layers", LayerOps()},
      {"Softmax", SoftmaxOps()},
      {"Shapes", ShapeOps()},
      {"Fills", FillOps()},
      {"Random", RandomOps()},
      {"Layout", LayoutOps()},
      {"Slices", SliceOps()},
      {"Indexing", IndexingOps()},
      {"Sparse and ragged tensors", RaggedOps()},
      {"Variables", VariableOps()},
      {"Optimisers", OptimizerOps()},
      {"Lists", ListOps()},
      {"Stacks and optionals", StashOps()},
      {"Strings", StringOps()},
      {"Strings", TextOps()},
      {"Lookup tables", TableOps()},
      {"Reading and parsing", ParsingOps()},
      {"Reading and parsing", ExampleOps()},
      {"Images", ImageFileOps()},
      {"Images", BoxOps()},
      {"Images", ResizingOps()},
      {"Images", ColorOps()},
      {"Summaries", SummaryOps()},
      {"Checkpoints", CheckpointOps()},
  };
}

}  // namespace headrace::ops
