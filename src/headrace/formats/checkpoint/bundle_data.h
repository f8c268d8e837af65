// How one tensor lies in a checkpoint's data file.
#pragma once

#include "absl/functional/function_ref.h"
#include "headrace/tensor/tensor.h"

namespace headrace::bundle {

// Gives `write` the tensor's bytes, in pieces, and returns their checksum.
StatusOr<uint32_t> EncodeTensor(const Tensor& tensor,
                                absl::FunctionRef<Status(std::string_view)> write);

// DataLoss unless `bytes` are such a tensor's, and have this checksum. Numbers share them.
StatusOr<Tensor> DecodeTensor(DType dtype, const Shape& shape, Buffer bytes, uint32_t checksum);

}  // namespace headrace::bundle
