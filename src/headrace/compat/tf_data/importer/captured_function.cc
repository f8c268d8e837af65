#include "headrace/compat/tf_data/importer/captured_function.h"

namespace headrace::compat::importer {

template <typename Call>
auto CapturedFunction::Run(Values args, const Sample& sample, const Context& context,
                           const Call& call) const {
  using Result = decltype(call(std::move(args), 0));
  const Status entered = describer_.Enter(context, [&] { return Name(); }, sample);
  if (!entered.ok()) return Result(entered);
  args.insert(args.end(), captures_.begin(), captures_.end());
  Result result = call(std::move(args), context.Key(sample.key, stage_));
  if (!result.ok()) result = Annotate(result.status(), sample);
  return result;
}

StatusOr<Values> CapturedFunction::Tensors(Values args, const Sample& sample,
                                           const Context& context) const {
  return Run(std::move(args), sample, context, [&](Values all, uint64_t key) {
    return callee_.tensor_function->Call(std::move(all), key, context.stop);
  });
}

StatusOr<Tensor> CapturedFunction::Scalar(Values args, DType dtype, const Sample& sample,
                                          const Context& context) const {
  HR_ASSIGN_OR_RETURN(const Values results, Tensors(std::move(args), sample, context));
  if (results.size() == 1 && results[0].is_tensor()) {
    const Tensor& result = results[0].tensor();
    if (result.dtype() == dtype && result.shape().empty()) return result;
  }
  return Annotate(InvalidArgument("it must give one scalar of type ", DTypeName(dtype)), sample);
}

StatusOr<DatasetPtr> CapturedFunction::MakeDataset(Values args, const Sample& sample,
                                                   const Context& context) const {
  return Run(std::move(args), sample, context, [&](Values all, uint64_t key) {
    return callee_.dataset_function->Call(std::move(all), key, context.stop);
  });
}

}  // namespace headrace::compat::importer
