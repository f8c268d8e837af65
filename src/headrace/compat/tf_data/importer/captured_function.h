#pragma once

#include "headrace/compat/tf_data/importer/dataset.h"
#include "headrace/compat/tf_data/importer/functions.h"

namespace headrace::compat::importer {

// One of a dataset's functions, with the values that it captures. Borrows the dataset.
class CapturedFunction {
 public:
  CapturedFunction(const Dataset& dataset, size_t callee, const Scope& scope)
      : compiled_(*dataset.compiled),
        callee_(compiled_.callees[callee]),
        captures_(dataset.captures[callee]),
        describer_(scope.part->runtime),
        stage_(MixKey(scope.stage, callee, 1)) {}

  // For example "MapDataset's function 'decode'".
  std::string Name() const {
    const std::string& name = callee_.tensor_function ? callee_.tensor_function->name()
                                                      : callee_.dataset_function->name();
    return absl::StrCat(compiled_.node.op, "'s function ", Quoted(name));
  }

  // Each of these calls it on `args`. `sample` keys its randomness, and is named in an error.
  StatusOr<Values> Tensors(Values args, const Sample& sample, const Context& context) const;
  StatusOr<Tensor> Scalar(Values args, DType dtype, const Sample& sample,
                          const Context& context) const;
  StatusOr<DatasetPtr> MakeDataset(Values args, const Sample& sample, const Context& context) const;

  Status Annotate(const Status& status, const Sample& sample) const {
    return describer_.Annotate(status, Name(), sample);
  }

 private:
  template <typename Call>
  auto Run(Values args, const Sample& sample, const Context& context, const Call& call) const;

  const CompiledNode& compiled_;
  const Callee& callee_;
  const Values& captures_;
  const Describer& describer_;
  uint64_t stage_;
};

}  // namespace headrace::compat::importer
