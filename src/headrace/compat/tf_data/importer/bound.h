// How a dataset calls its functions, and what it says when they fail.
#pragma once

#include "headrace/compat/tf_data/importer/dataset.h"
#include "headrace/compat/tf_data/importer/recipe.h"

namespace headrace::compat::importer {

// One of a dataset's functions, with the values that it has captured. Borrows the dataset.
class Bound {
 public:
  Bound(const Dataset& dataset, size_t callee, const Scope& scope)
      : step_(*dataset.step),
        callee_(step_.callees[callee]),
        captures_(dataset.captures[callee]),
        describer_(scope.part->runtime),
        stage_(MixKey(scope.stage, callee, 1)) {}

  // For example "MapDataset's function 'decode'".
  std::string Name() const {
    const std::string& name = callee_.tensors ? callee_.tensors->name() : callee_.recipe->name();
    return absl::StrCat(step_.node.op, "'s function ", Quoted(name));
  }

  // Each of these runs it on `args`, for the sample that an error then names.
  StatusOr<Values> Tensors(Values args, const Sample& sample, const Context& context) const;
  StatusOr<Tensor> Scalar(Values args, DType dtype, const Sample& sample,
                          const Context& context) const;
  StatusOr<DatasetPtr> MakeDataset(Values args, const Sample& sample, const Context& context) const;

  Status Blame(const Status& status, const Sample& sample) const {
    return describer_.Blame(status, Name(), sample);
  }

 private:
  template <typename Call>
  auto Run(Values args, const Sample& sample, const Context& context, const Call& call) const;

  const Step& step_;
  const Step::Callee& callee_;
  const Values& captures_;
  const Describer& describer_;
  uint64_t stage_;
};

}  // namespace headrace::compat::importer
