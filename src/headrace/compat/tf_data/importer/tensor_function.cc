#include "headrace/compat/tf_data/importer/tensor_function.h"

#include "headrace/ops/random_stream.h"

namespace headrace::compat::importer {

StatusOr<Values> TensorFunction::Call(Values args, uint64_t key,
                                      const std::stop_token& stop) const {
  const Cancellation cancellation;
  const std::stop_callback link(
      stop, [&] { cancellation.Cancel(Error(StatusCode::kCancelled, "cancelled")); });
  const ops::RandomScope random(key);
  return function_.Call(std::move(args), cancellation);
}

}  // namespace headrace::compat::importer
