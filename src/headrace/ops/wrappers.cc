#include "headrace/ops/wrappers.h"

#include "headrace/ops/tensors.h"

namespace headrace::ops {
namespace {

Status PrepareTensors(const Device& device, std::span<Value> values) {
  for (Value& value : values) HR_RETURN_IF_ERROR(PrepareTensor(device, value));
  return {};
}

bool IsWide(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat64 || dtype == DType::kInt32 ||
         dtype == DType::kInt64;
}

// An object counts as a string, which is no number either.
DType DTypeAt(Setup& setup, const char* attr) {
  return DTypeOf(setup.attrs.TypeAt(attr, Type::kFloat32)).value_or(DType::kBytes);
}

void Refuse(Setup& setup, const char* attr) {
  setup.attrs.Refuse(Unsupported(setup.attrs.TypeAt(attr)));
}

Status ConvertAll(const Device& device, std::span<Value> values, DType from, DType to) {
  for (Value& value : values) {
    if (value.tensor().dtype() != from) continue;
    HR_ASSIGN_OR_RETURN(value, Convert(device, value.tensor(), to));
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
  return [kernel = std::move(kernel)](Call& call) {
    HR_RETURN_IF_ERROR(PrepareTensors(call.device, call.inputs));
    std::vector<Tensor> strings;
    for (Value& input : call.inputs) {
      if (!IsString(input.tensor().dtype())) continue;
      strings.push_back(input.tensor());
      HR_ASSIGN_OR_RETURN(input, Addresses(call.device, strings.back()));
    }
    HR_RETURN_IF_ERROR(kernel(call));
    if (strings.empty()) return Status();
    for (Value& output : call.outputs) {
      if (output.tensor().dtype() != DType::kUint64) continue;
      HR_ASSIGN_OR_RETURN(output, StringsAt(call.device, output.tensor()));
    }
    return Status();
  };
}

Kernel Returning(Value value) {
  return [value = std::move(value)](Call& call) {
    call.outputs[0] = value;
    return Status();
  };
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

DType WideOf(DType dtype) {
  switch (dtype) {
    case DType::kInt8:
    case DType::kInt16:
    case DType::kUint8:
    case DType::kUint16:
      return DType::kInt32;
    case DType::kUint32:
      return DType::kInt64;
    case DType::kFloat16:
    case DType::kBfloat16:
      return DType::kFloat32;
    default:
      return dtype;
  }
}

void RequireDomain(Setup& setup, Domain domain) {
  const DType wide = WideOf(DTypeAt(setup, "T"));
  if (domain == Domain::kReals ? !IsReal(wide) : !IsWide(wide)) Refuse(setup, "T");
}

void RequireWide(Setup& setup, const char* attr) {
  if (!IsWide(DTypeAt(setup, attr))) Refuse(setup, attr);
}

Kernel Widening(Setup& setup, Domain domain, Kernel kernel) {
  RequireDomain(setup, domain);
  const DType narrow = DTypeAt(setup, "T");
  if (WideOf(narrow) == narrow) return kernel;
  return OnTensors([kernel = std::move(kernel), narrow](Call& call) {
    HR_RETURN_IF_ERROR(ConvertAll(call.device, call.inputs, narrow, WideOf(narrow)));
    HR_RETURN_IF_ERROR(kernel(call));
    return ConvertAll(call.device, call.outputs, WideOf(narrow), narrow);
  });
}

}  // namespace headrace::ops
