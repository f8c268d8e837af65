#include "headrace/ops/value.h"

#include <algorithm>
#include <array>

namespace headrace::ops {
namespace {

// By DType.
constexpr std::array<Type, kDTypeCount> kTypes = {
    Type::kBool,    Type::kInt8,    Type::kInt16,     Type::kInt32,      Type::kInt64,
    Type::kUint8,   Type::kUint16,  Type::kUint32,    Type::kUint64,     Type::kFloat16,
    Type::kFloat32, Type::kFloat64, Type::kComplex64, Type::kComplex128, Type::kBfloat16,
    Type::kString,  Type::kString};

std::optional<DType> FindDType(Type type) {
  if (type == Type::kString) return DType::kBytes;
  const auto* found = std::ranges::find(kTypes, type);
  if (found == kTypes.end()) return std::nullopt;
  return static_cast<DType>(found - kTypes.begin());
}

}  // namespace

Type TypeOf(DType dtype) { return kTypes[static_cast<size_t>(dtype)]; }

StatusOr<DType> DTypeOf(Type type) {
  if (const std::optional<DType> dtype = FindDType(type)) return *dtype;
  return Error(StatusCode::kUnimplemented, "tensors of ", TypeName(type), " are not supported");
}

std::string TypeName(Type type) {
  if (type == Type::kString) return "string";
  if (type == Type::kResource) return "resource";
  if (type == Type::kVariant) return "variant";
  const std::optional<DType> dtype = FindDType(type);
  return dtype ? DTypeName(*dtype) : absl::StrCat("type ", static_cast<int>(type));
}

std::optional<Type> TypeNamed(std::string_view name) {
  for (int number = 1; number <= static_cast<int>(Type::kUint64); ++number) {
    if (TypeName(static_cast<Type>(number)) == name) return static_cast<Type>(number);
  }
  return std::nullopt;
}

}  // namespace headrace::ops
