#include "headrace/ops/widening.h"

#include "headrace/ops/cast.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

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
