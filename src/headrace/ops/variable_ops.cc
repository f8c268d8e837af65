// Ops that name, read and write variables. Every update takes the variable's lock.
#include "headrace/ops/elementwise.h"
#include "headrace/ops/families.h"
#include "headrace/ops/shared.h"
#include "headrace/ops/strided.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/variables.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

Status WithVariable(Call& call, std::optional<Type> type, absl::FunctionRef<Status(Tensor&)> body) {
  return WithVariables(call.device, call.inputs.first(1), type,
                       [&](std::span<Tensor* const> tensors) { return body(*tensors[0]); });
}

std::shared_ptr<Handle> HandleOf(Setup& setup) {
  auto handle = std::make_shared<Handle>();
  handle->device = setup.device.name;
  handle->container = setup.attrs.String("container", "");
  handle->name = setup.attrs.String("shared_name", "");
  if (handle->container.empty()) handle->container = setup.device.variables->default_container();
  if (handle->name.empty()) handle->name = setup.node_name;
  return handle;
}

Kernel MakeHandle(Setup& setup) { return Returning(Value(HandleOf(setup))); }

Kernel MakeReference(Setup& setup) {
  return [handle = HandleOf(setup), type = setup.attrs.TypeAt("dtype"),
          shape = setup.attrs.ShapeAt("shape")](Call& call) {
    auto reference = std::make_shared<Reference>();
    reference->variable = call.device.variables->FindOrAdd(handle->container, handle->name);
    reference->item_type = type;
    reference->name = handle->name;
    reference->shape = shape;
    call.outputs[0] = Value(std::move(reference));
    return Status();
  };
}

Status IsInitialized(Call& call) {
  HR_ASSIGN_OR_RETURN(const auto variable, FindVariable(call.device, call.inputs[0]));
  if (!variable) return SetBool(call, false);
  std::lock_guard lock(variable->mutex);
  return SetBool(call, variable->tensor.has_value());
}

Kernel Read(Setup& setup) {
  return [type = setup.attrs.TypeAt("dtype")](Call& call) {
    return WithVariable(call, type, [&](const Tensor& held) { return SetOutput(call, 0, held); });
  };
}

Kernel VariableShape(Setup& setup) {
  return [type = setup.attrs.TypeAt("out_type", Type::kInt32)](Call& call) {
    return WithVariable(call, {}, [&](const Tensor& held) {
      return SetInts(call, 0, type, {std::ssize(held.shape())}, held.shape());
    });
  };
}

// It gathers under the lock: holding the table any longer would make an update copy all of it.
Kernel GatherFromVariable(Setup& setup) {
  const auto gather = [type = setup.attrs.TypeAt("dtype"),
                       batch_axes = setup.attrs.Int("batch_dims", 0)](Call& call) {
    return WithVariable(call, type, [&](const Tensor& held) {
      return SetOutput(call, 0, Gather(call.device, held, call.in(1), 0, batch_axes));
    });
  };
  return OnTensors(gather, 1);
}

Kernel Destroy(Setup& setup) {
  return [may_be_missing = setup.attrs.Bool("ignore_lookup_error", true)](Call& call) {
    HR_ASSIGN_OR_RETURN(const Handle* handle, HandleIn(call.device, call.inputs[0]));
    if (call.device.variables->Remove(handle->container, handle->name) || may_be_missing) {
      return Status();
    }
    return Error(StatusCode::kNotFound, "there is no variable '", handle->name, "'");
  };
}

// For DisableCopyOnRead: a read never copies here.
Status CheckHandle(Call& call) { return HandleIn(call.device, call.inputs[0]).status(); }

template <bool kKeepsShapeByDefault>
Kernel Assign(Setup& setup) {
  const bool keeps_shape = setup.attrs.Bool("validate_shape", kKeepsShapeByDefault);
  return Updating(1, [keeps_shape](Call& call) {
    HR_ASSIGN_OR_RETURN(const auto variable, FindVariable(call.device, call.inputs[0], true));
    const auto* reference = call.inputs[0].As<Reference>();
    PartialShape shape = reference ? reference->shape : std::nullopt;
    std::lock_guard lock(variable->mutex);
    if (variable->tensor) {
      HR_RETURN_IF_ERROR(
          CheckVariableType(call.inputs[0], *variable->tensor, call.inputs[1].type()));
      shape = variable->tensor->shape();
    }
    if (keeps_shape && !Fits(call.in(1).shape(), shape)) {
      return InvalidArgument("cannot assign ", ShapeText(call.in(1).shape()), " to a variable of ",
                             Describe(shape));
    }
    variable->tensor = Take(call, 1);
    return Status();
  });
}

template <const Loops& kLoops>
Kernel AssignWith(Setup& /*setup*/) {
  return Updating(1, [](Call& call) {
    const Tensor& change = call.in(1);
    HR_ASSIGN_OR_RETURN(const Loop loop, kLoops.For(change.dtype()));
    return WithVariable(call, call.inputs[1].type(), [&](Tensor& held) {
      HR_RETURN_IF_ERROR(CheckSameShape(held.shape(), change.shape()));
      HR_ASSIGN_OR_RETURN(Tensor result, IsUnshared(held)
                                             ? held
                                             : NewTensor(call.device, held.dtype(), held.shape()));
      loop(Items<char>(held), Items<char>(change), Items<char>(result), Count(held));
      held = std::move(result);
      return Status();
    });
  });
}

// With no `loop`, the rows are replaced. A scalar stands for rows that are full of it.
Status ScatterInto(const Device& device, Tensor& target, const Tensor& indices, Tensor updates,
                   Loop loop) {
  if (updates.shape().empty() && !target.shape().empty()) {
    const Shape shape = Joined(indices.shape(), Part(target.shape(), 1));
    HR_ASSIGN_OR_RETURN(updates, Expand(device, updates, shape));
  }
  HR_RETURN_IF_ERROR(CheckRows(target, indices, updates));
  HR_ASSIGN_OR_RETURN(const Ints rows, Ints::Below(indices, target.shape()[0], "indices"));
  HR_RETURN_IF_ERROR(MakeWritable(device, target));
  const int64_t row_items = Count(target.shape(), 1);
  const size_t row_bytes = row_items * ItemSize(target.dtype());
  for (int64_t i = 0; i < rows.size(); ++i) {
    char* row = Items<char>(target) + rows[i] * row_bytes;
    const char* update = Items<char>(updates) + i * row_bytes;
    loop ? loop(row, update, row, row_items) : CopyBytes({update, row_bytes}, row);
  }
  return {};
}

Status Scatter(Call& call, Loop loop) {
  const Device& device = call.device;
  return WithVariable(call, call.inputs[2].type(), [&](Tensor& held) {
    if (!IsString(held.dtype())) return ScatterInto(device, held, call.in(1), call.in(2), loop);
    HR_ASSIGN_OR_RETURN(Tensor target, Addresses(device, held));
    HR_ASSIGN_OR_RETURN(Tensor updates, Addresses(device, call.in(2)));
    HR_RETURN_IF_ERROR(ScatterInto(device, target, call.in(1), std::move(updates), nullptr));
    HR_ASSIGN_OR_RETURN(held, StringsAt(device, target));
    return Status();
  });
}

Kernel ScatterUpdate(Setup& /*setup*/) {
  return Updating(1, [](Call& call) { return Scatter(call, nullptr); });
}

template <const Loops& kLoops>
Kernel ScatterWith(Setup& /*setup*/) {
  return Updating(1, [](Call& call) {
    HR_ASSIGN_OR_RETURN(const Loop loop, kLoops.For(call.in(2).dtype()));
    return Scatter(call, loop);
  });
}

}  // namespace

constinit const OpTable kVariableOps = {
    {"VarHandleOp() -> (resource: resource)", MakeHandle},
    {"VarIsInitializedOp(resource: resource) -> (is_initialized: bool)", Unchecked<IsInitialized>},
    {"ReadVariableOp(resource: resource) -> (value: dtype)", Read},
    {"VariableShape(input: resource) -> (output: out_type=int32)", VariableShape},
    {"AssignVariableOp(resource: resource, value: dtype) -> ()", Assign<false>},
    {"AssignAddVariableOp(resource: resource, value: dtype) -> ()", AssignWith<kSums>},
    {"AssignSubVariableOp(resource: resource, value: dtype) -> ()", AssignWith<kDifferences>},
    {"ResourceGather(resource: resource, indices: Tindices) -> (output: dtype)",
     GatherFromVariable},
    {"ResourceScatterUpdate(resource: resource, indices: Tindices, updates: dtype) -> ()",
     ScatterUpdate},
    {"ResourceScatterAdd(resource: resource, indices: Tindices, updates: dtype) -> ()",
     ScatterWith<kSums>},
    {"ResourceScatterSub(resource: resource, indices: Tindices, updates: dtype) -> ()",
     ScatterWith<kDifferences>},
    {"DestroyResourceOp(resource: resource) -> ()", Destroy},
    {"DisableCopyOnRead(resource: resource) -> ()", Unchecked<CheckHandle>},
    {"VariableV2() -> (ref: ref dtype)", MakeReference},
    {"IsVariableInitialized(ref: ref dtype) -> (is_initialized: bool)", Unchecked<IsInitialized>},
    {"Assign(ref: ref T, value: T) -> (output_ref: ref T)", Assign<true>},
    {"AssignAdd(ref: ref T, value: T) -> (output_ref: ref T)", AssignWith<kSums>},
    {"AssignSub(ref: ref T, value: T) -> (output_ref: ref T)", AssignWith<kDifferences>},
    {"ScatterUpdate(ref: ref T, indices: Tindices, updates: T) -> (output_ref: ref T)",
     ScatterUpdate},
    {"ScatterAdd(ref: ref T, indices: Tindices, updates: T) -> (output_ref: ref T)",
     ScatterWith<kSums>},
    {"ScatterSub(ref: ref T, indices: Tindices, updates: T) -> (output_ref: ref T)",
     ScatterWith<kDifferences>},
};

}  // namespace headrace::ops
