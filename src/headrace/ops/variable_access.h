// How kernels reach variables, through a Handle or a Reference alike.
#pragma once

#include <span>

#include "absl/functional/function_ref.h"
#include "headrace/ops/kernel.h"
#include "headrace/ops/variables.h"

namespace headrace::ops {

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
