// The functions of a graph, compiled. Some return tensors, and some return a dataset.
#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "headrace/compat/tf_data/importer/dataset_graph.h"
#include "headrace/compat/tf_data/importer/dataset_ops.h"
#include "headrace/graph/local_function.h"

namespace headrace::compat::importer {

using Values = std::vector<ops::Value>;

// A function that returns tensors, such as that of a map(). Thread-safe.
class TensorFunction {
 public:
  TensorFunction(std::string name, graph::LocalFunction function)
      : name_(std::move(name)), function_(std::move(function)) {}

  const std::string& name() const { return name_; }
  // Runs on the calling thread. Its random ops draw from `key`.
  StatusOr<Values> Call(Values args, uint64_t key, const std::stop_token& stop) const;

 private:
  std::string name_;
  graph::LocalFunction function_;
};

// A function that returns a dataset, such as that of a flat_map(), or the graph itself.
//
// The executor cannot run dataset ops, so the function is compiled in two halves. In
// `lambda name: TextLineDataset(folder + name).skip(1)`, the string addition becomes a
// TensorFunction. The two dataset ops become statements, each of which makes one Dataset.
//
// Thread-safe. It must outlive the datasets that it makes, and the runtime must outlive it.
class DatasetFunction {
 public:
  // Compiles the graph and every function that it needs. Runs nothing.
  static StatusOr<std::shared_ptr<const DatasetFunction>> Compile(const DatasetGraph& graph,
                                                                  Runtime& runtime);

  const std::string& name() const { return name_; }
  // Whether it, or a function that it calls, has a source that reads files.
  bool reads_files() const { return reads_files_; }

  StatusOr<DatasetPtr> Call(Values args, uint64_t key, const std::stop_token& stop) const;
  // For the graph itself. It runs no op, so the dataset can be built and inspected but not read.
  StatusOr<DatasetPtr> MakeWithoutCaptures() const { return Assemble({}, 0, {}); }

 private:
  class LibraryCompiler;
  class FunctionCompiler;

  // Where a value comes from: `index` is in constants_, statements_ or computation_'s results.
  struct Operand {
    enum class From { kNowhere, kConstant, kStatement, kComputed };

    From from = From::kNowhere;
    size_t index = 0;
  };

  struct Statement {
    CompiledNode compiled;
    std::vector<InputSpec> inputs;
    std::vector<Operand> operands;  // One for each input.
  };

  StatusOr<DatasetPtr> Assemble(const Values& computed, uint64_t key,
                                const std::stop_token& stop) const;

  std::string name_;
  Values constants_;
  std::optional<TensorFunction> computation_;
  std::vector<Statement> statements_;  // Each comes after those that it uses.
  Operand result_;
  bool reads_files_ = false;
};

}  // namespace headrace::compat::importer
