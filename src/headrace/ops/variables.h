// State that outlives a step, and how kernels reach it through a Handle or a Reference alike.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"

#include "headrace/ops/kernel.h"
#include "headrace/ops/value.h"

namespace headrace::ops {

// A value that has been read never changes: an update writes in place only if nobody else holds
// the tensor's memory, and otherwise to a copy.
struct Variable {
  std::mutex mutex;
  std::optional<Tensor> tensor;  // None until it is initialised. Guarded by mutex.
};

// Names a variable. It is looked up at each use, so a handle does not outlast a reset.
struct Handle final : Object {
  Type type() const override { return Type::kResource; }

  std::string device;
  std::string container;
  std::string name;
  std::string wire;  // As it was received, if it was: other systems keep more in a handle.
};

// The output of an old-style variable. An op that does not take a `ref` gets its value instead.
struct Reference final : Object {
  Type type() const override { return item_type; }
  // FailedPrecondition if it is not initialised. InvalidArgument if another node gave it another
  // type.
  StatusOr<Tensor> Read() const;

  std::shared_ptr<Variable> variable;
  Type item_type = Type::kFloat32;
  std::string name;
  std::optional<Shape> shape;  // As declared, for the first assignment to match. -1 is any size.
};

// A device's variables, in named containers. Thread-safe.
class Variables {
 public:
  explicit Variables(std::string default_container)
      : default_container_(std::move(default_container)) {}

  // For a node whose `container` attr is empty.
  const std::string& default_container() const { return default_container_; }

  // Null if there is none.
  std::shared_ptr<Variable> Find(const std::string& container, const std::string& name);
  std::shared_ptr<Variable> FindOrAdd(const std::string& container, const std::string& name);
  // False if there is none.
  bool Remove(const std::string& container, const std::string& name);
  // No `containers` means the default one.
  void Clear(const std::vector<std::string>& containers);

 private:
  using Container = std::map<std::string, std::shared_ptr<Variable>>;

  const std::string default_container_;
  std::mutex mutex_;
  std::map<std::string, Container> containers_;  // Guarded by mutex_.
};

inline constexpr size_t kVariablesPerOpMax = 3;

// InvalidArgument if it is not the handle of a variable on this device.
StatusOr<const Handle*> HandleIn(const Device& device, const Value& value);

// Null if it does not exist, unless `adds`.
StatusOr<std::shared_ptr<Variable>> FindVariable(const Device& device, const Value& value,
                                                 bool adds = false);

// `value` names the variable.
Status CheckVariableType(const Value& value, const Tensor& held, Type wanted);

// Calls `body` with the tensors of the variables that `values` name, while they are locked. They
// must be initialised, and of `type` if there is one. The same one may come twice.
Status WithVariables(const Device& device, std::span<const Value> values, std::optional<Type> type,
                     absl::FunctionRef<Status(std::span<Tensor* const>)> body);

// Replaces a variable's tensor with a copy if anyone else can see it. Not for strings.
Status MakeWritable(const Device& device, Tensor& tensor);

// For a kernel that changes the variables in its first inputs, by the tensors in the others. The
// op's old-style form passes the first variable on.
Kernel Updating(size_t variables, Kernel kernel);

// Checks that `updates` has a row of `target` for each of `indices`.
Status CheckRows(const Tensor& target, const Tensor& indices, const Tensor& updates);

}  // namespace headrace::ops
