#include "headrace/ops/variables.h"

namespace headrace::ops {

Status Uninitialized(const std::string& name) {
  return Error(StatusCode::kFailedPrecondition, "the variable '", name, "' is uninitialized");
}

Status CheckHeldType(const std::string& name, const Tensor& held, Type wanted) {
  const Type type = TypeOf(held.dtype());
  if (type == wanted) return {};
  return InvalidArgument("the variable '", name, "' holds ", TypeName(type), ", not ",
                         TypeName(wanted));
}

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

}  // namespace headrace::ops
