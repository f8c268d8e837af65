// A graph or a function that gives a dataset. Its dataset nodes become steps, and the nodes that
// compute their other inputs become one function for the executor.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "headrace/compat/tf_data/importer/slots.h"
#include "headrace/compat/tf_data/importer/survey.h"
#include "headrace/compat/tf_data/importer/tensor_function.h"

namespace headrace::compat::importer {

// Thread-safe. It must outlive the datasets that it makes, and the runtime must outlive it.
class Recipe {
 public:
  // Compiles all functions too, and runs nothing.
  static StatusOr<std::shared_ptr<const Recipe>> Compile(const Surveyed& graph, Runtime& runtime);

  const std::string& name() const { return name_; }
  // Whether it has a reader of files, in a function or not.
  bool reads_files() const { return reads_files_; }

  StatusOr<DatasetPtr> Make(Values args, uint64_t key, const std::stop_token& stop) const;
  // For the graph itself. The dataset lacks its captured values, so it can be built but not read.
  StatusOr<DatasetPtr> Sketch() const;

 private:
  class Compiler;
  class Writer;

  // Where a value comes from.
  struct Operand {
    enum class From { kNowhere, kConstant, kStep, kComputed };

    From from = From::kNowhere;
    size_t index = 0;
  };

  struct Line {
    Step step;
    std::vector<Slot> slots;
    std::vector<Operand> operands;  // One for each slot.
  };

  StatusOr<DatasetPtr> Assemble(const Values& computed, uint64_t key,
                                const std::stop_token& stop) const;

  std::string name_;
  Values constants_;
  std::optional<TensorFunction> computation_;
  std::vector<Line> lines_;  // Each comes after those that it uses.
  Operand result_;
  bool reads_files_ = false;
};

}  // namespace headrace::compat::importer
