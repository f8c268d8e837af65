#include "headrace/ops/variables.h"

#include <algorithm>
#include <array>

#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

// Of a variable that has been looked up.
const std::string& NameOf(const Value& value) {
  const auto* handle = value.As<Handle>();
  return handle ? handle->name : value.As<Reference>()->name;
}

Status Uninitialized(const std::string& name) {
  return Error(StatusCode::kFailedPrecondition, "the variable '", name, "' is uninitialized");
}

Status CheckHeldType(const std::string& name, const Tensor& held, Type wanted) {
  const Type type = TypeOf(held.dtype());
  if (type == wanted) return {};
  return InvalidArgument("the variable '", name, "' holds ", TypeName(type), ", not ",
                         TypeName(wanted));
}

}  // namespace

StatusOr<Tensor> Reference::Read() const {
  std::lock_guard lock(variable->mutex);
  if (!variable->tensor) return Uninitialized(name);
  HR_RETURN_IF_ERROR(CheckHeldType(name, *variable->tensor, item_type));
  return *variable->tensor;
}

std::shared_ptr<Variable> Variables::Find(const std::string& container, const std::string& name) {
  std::lock_guard lock(mutex_);
  const auto outer = containers_.find(container);
  if (outer == containers_.end()) return nullptr;
  const auto inner = outer->second.find(name);
  return inner == outer->second.end() ? nullptr : inner->second;
}

std::shared_ptr<Variable> Variables::FindOrAdd(const std::string& container,
                                               const std::string& name) {
  std::lock_guard lock(mutex_);
  std::shared_ptr<Variable>& variable = containers_[container][name];
  if (!variable) variable = std::make_shared<Variable>();
  return variable;
}

bool Variables::Remove(const std::string& container, const std::string& name) {
  std::lock_guard lock(mutex_);
  const auto outer = containers_.find(container);
  return outer != containers_.end() && outer->second.erase(name) > 0;
}

void Variables::Clear(const std::vector<std::string>& containers) {
  std::lock_guard lock(mutex_);
  if (containers.empty()) containers_.erase(default_container_);
  for (const std::string& container : containers) containers_.erase(container);
}

StatusOr<const Handle*> HandleIn(const Device& device, const Value& value) {
  const auto* handle = value.As<Handle>();
  if (!handle) return InvalidArgument("this ", TypeName(value.type()), " is not a variable");
  if (handle->device == device.name) return handle;
  return InvalidArgument("the variable '", handle->name, "' is on ", handle->device, ", not on ",
                         device.name);
}

StatusOr<std::shared_ptr<Variable>> FindVariable(const Device& device, const Value& value,
                                                 bool adds) {
  if (const auto* reference = value.As<Reference>()) return reference->variable;
  HR_ASSIGN_OR_RETURN(const Handle* handle, HandleIn(device, value));
  return adds ? device.variables->FindOrAdd(handle->container, handle->name)
              : device.variables->Find(handle->container, handle->name);
}

Status CheckVariableType(const Value& value, const Tensor& held, Type wanted) {
  return CheckHeldType(NameOf(value), held, wanted);
}

Status WithVariables(const Device& device, std::span<const Value> values, std::optional<Type> type,
                     absl::FunctionRef<Status(std::span<Tensor* const>)> body) {
  std::array<std::shared_ptr<Variable>, kVariablesPerOpMax> variables;
  std::array<Variable*, kVariablesPerOpMax> order{};
  for (size_t i = 0; i < values.size(); ++i) {
    HR_ASSIGN_OR_RETURN(variables[i], FindVariable(device, values[i]));
    if (!variables[i]) return Uninitialized(NameOf(values[i]));
    order[i] = variables[i].get();
  }
  // Everyone locks in the order of addresses, so nobody waits in a circle.
  std::ranges::sort(order);
  std::array<std::unique_lock<std::mutex>, kVariablesPerOpMax> locks;
  for (size_t i = 0; i < order.size(); ++i) {
    if (order[i] && (i == 0 || order[i] != order[i - 1])) {
      locks[i] = std::unique_lock(order[i]->mutex);
    }
  }
  std::array<Tensor*, kVariablesPerOpMax> tensors{};
  for (size_t i = 0; i < values.size(); ++i) {
    if (!variables[i]->tensor) return Uninitialized(NameOf(values[i]));
    tensors[i] = &*variables[i]->tensor;
    if (type) HR_RETURN_IF_ERROR(CheckVariableType(values[i], *tensors[i], *type));
  }
  return body(std::span(tensors).first(values.size()));
}

Status MakeWritable(const Device& device, Tensor& tensor) {
  if (IsUnshared(tensor)) return {};
  HR_ASSIGN_OR_RETURN(tensor, CopyOf(device, tensor));
  return {};
}

Kernel Updating(size_t variables, Kernel kernel) {
  return OnTensors(
      [kernel = std::move(kernel)](Call& call) {
        if (!call.outputs.empty()) call.outputs[0] = call.inputs[0];
        return kernel(call);
      },
      variables);
}

Status CheckRows(const Tensor& target, const Tensor& indices, const Tensor& updates) {
  if (!target.shape().empty() &&
      updates.shape() == Joined(indices.shape(), Part(target.shape(), 1))) {
    return {};
  }
  return InvalidArgument("updates of ", ShapeText(updates.shape()), " do not fit indices of ",
                         ShapeText(indices.shape()), " into ", ShapeText(target.shape()));
}

}  // namespace headrace::ops
