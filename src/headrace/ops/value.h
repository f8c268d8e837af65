// What travels along a graph's edges.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "headrace/base/status.h"
#include "headrace/tensor/tensor.h"

namespace headrace::ops {

// The numbers are TensorFlow's. A graph may mention others, in nodes that never run.
enum class Type : int32_t {
  kFloat32 = 1,
  kFloat64 = 2,
  kInt32 = 3,
  kUint8 = 4,
  kInt16 = 5,
  kInt8 = 6,
  kString = 7,  // A tensor of DType::kBytes.
  kComplex64 = 8,
  kInt64 = 9,
  kBool = 10,
  kBfloat16 = 14,
  kUint16 = 17,
  kComplex128 = 18,
  kFloat16 = 19,
  kResource = 20,
  kVariant = 21,
  kUint32 = 22,
  kUint64 = 23,
};

Type TypeOf(DType dtype);
// Unimplemented for a type that no tensor has.
StatusOr<DType> DTypeOf(Type type);
// NumPy's name, or "string", "resource" or "variant".
std::string TypeName(Type type);
std::optional<Type> TypeNamed(std::string_view name);

// A scalar that is no tensor, such as a variable's handle or a list.
class Object {
 public:
  virtual ~Object() = default;
  virtual Type type() const = 0;
};

// A tensor or an object. One with neither is dead: it comes from a branch that was not taken.
// Copies share their contents.
class Value {
 public:
  Value() = default;
  Value(Tensor tensor) : tensor_(std::move(tensor)) {}
  explicit Value(std::shared_ptr<Object> object) : object_(std::move(object)) {}

  bool dead() const { return !tensor_ && !object_; }
  bool is_tensor() const { return tensor_.has_value(); }
  // Not for a dead value.
  Type type() const { return tensor_ ? TypeOf(tensor_->dtype()) : object_->type(); }
  const Tensor& tensor() const { return *tensor_; }
  // Null if it is not a T.
  template <typename T>
  T* As() const {
    return dynamic_cast<T*>(object_.get());
  }

 private:
  std::optional<Tensor> tensor_;
  std::shared_ptr<Object> object_;
};

}  // namespace headrace::ops
