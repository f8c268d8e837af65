#include "headrace/ops/wrappers.h"

#include "headrace/ops/tensors.h"

namespace headrace::ops {
namespace {

Status PrepareTensors(const Device& device, std::span<Value> values) {
  for (Value& value : values) HR_RETURN_IF_ERROR(PrepareTensor(device, value));
  return {};
}

Status Move(const Kernel& kernel, Call& call) {
  HR_RETURN_IF_ERROR(PrepareTensors(call.device, call.inputs));
  std::vector<Tensor> strings;
  for (Value& input : call.inputs) {
    if (!IsString(input.tensor().dtype())) continue;
    strings.push_back(input.tensor());
    HR_ASSIGN_OR_RETURN(input, Addresses(call.device, strings.back()));
  }
  HR_RETURN_IF_ERROR(kernel(call));
  if (strings.empty()) return {};
  for (Value& output : call.outputs) {
    if (output.tensor().dtype() != DType::kUint64) continue;
    HR_ASSIGN_OR_RETURN(output, StringsAt(call.device, output.tensor()));
  }
  return {};
}

}  // namespace

Status CheckTensor(const Value& value) {
  if (value.is_tensor()) return CheckShape(value.tensor().shape());
  return Unsupported(value.type());
}

Status PrepareTensor(const Device& device, Value& value) {
  HR_RETURN_IF_ERROR(CheckTensor(value));
  if (IsAligned(value.tensor())) return {};
  HR_ASSIGN_OR_RETURN(value, CopyOf(device, value.tensor()));
  return {};
}

Kernel OnTensors(Kernel kernel, size_t first) {
  return [kernel = std::move(kernel), first](Call& call) {
    HR_RETURN_IF_ERROR(PrepareTensors(call.device, call.inputs.subspan(first)));
    return kernel(call);
  };
}

Kernel Moving(Kernel kernel) {
  return [kernel = std::move(kernel)](Call& call) { return Move(kernel, call); };
}

StatusOr<Tensor> Addresses(const Device& device, const Tensor& strings) {
  static_assert(sizeof(const std::string*) == sizeof(uint64_t));
  HR_ASSIGN_OR_RETURN(Tensor addresses, NewTensor(device, DType::kUint64, strings.shape()));
  const std::string** to = Items<const std::string*>(addresses);
  for (const std::string& text : strings.strings()) *to++ = &text;
  return addresses;
}

StatusOr<Tensor> StringsAt(const Device& device, const Tensor& addresses) {
  const std::span strings(Items<const std::string*>(addresses), Count(addresses));
  size_t bytes = 0;
  for (const std::string* text : strings) {
    if (text && bytes <= device.tensor_bytes_max) bytes += text->size();
  }
  return NewStrings(device, addresses.shape(), bytes,
                    [&](int64_t i) { return strings[i] ? *strings[i] : std::string(); });
}

}  // namespace headrace::ops
