// Optionals and stacks, in which conditionals and old-style loops keep values for their gradients.
#include <algorithm>
#include <mutex>

#include "headrace/ops/containers.h"
#include "headrace/ops/families.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

using Kind = Container::Kind;

Status MakeOptional(Call& call) {
  Container optional(Kind::kOptional);
  for (Value& input : call.inputs) {
    HR_ASSIGN_OR_RETURN(optional.items,
                        optional.items.With(call.device, optional.size++, std::move(input)));
  }
  call.outputs[0] = ValueOf(std::move(optional));
  return {};
}

Status MakeNothing(Call& call) {
  call.outputs[0] = ValueOf(Container(Kind::kNothing));
  return {};
}

StatusOr<const Container*> OptionalIn(const Call& call) {
  const auto* optional = call.inputs[0].As<Container>();
  if (optional && optional->kind != Kind::kList) return optional;
  return InvalidArgument("the input is not an optional");
}

Status HasValue(Call& call) {
  HR_ASSIGN_OR_RETURN(const Container* optional, OptionalIn(call));
  return SetBool(call, optional->kind == Kind::kOptional);
}

Status CheckType(const Value& value, Type type) {
  if (value.type() == type) return {};
  return InvalidArgument("the value is of ", TypeName(value.type()), ", not ", TypeName(type));
}

Kernel GetValue(Setup& setup) {
  return [types = setup.attrs.Types("output_types")](Call& call) {
    HR_ASSIGN_OR_RETURN(const Container* optional, OptionalIn(call));
    if (optional->kind == Kind::kNothing || optional->size != std::ssize(types)) {
      return InvalidArgument("the optional has ", optional->size, " values, not ", types.size());
    }
    for (int64_t i = 0; i < optional->size; ++i) {
      call.outputs[i] = optional->items.At(i);
      HR_RETURN_IF_ERROR(CheckType(call.outputs[i], types[i]));
    }
    return Status();
  };
}

// It lasts as long as its handle, so no longer than the step.
struct Stack final : Object {
  Type type() const override { return Type::kResource; }

  size_t size_max = 0;
  std::mutex mutex;
  std::vector<Value> values;  // Guarded by mutex.
};

Status NewStack(Call& call) {
  HR_ASSIGN_OR_RETURN(const int64_t size_max, OneInt(call.in(0), "max_size"));
  auto stack = std::make_shared<Stack>();
  stack->size_max = call.device.tensor_bytes_max / sizeof(Value);
  if (size_max >= 0) stack->size_max = std::min<size_t>(stack->size_max, size_max);
  call.outputs[0] = Value(std::move(stack));
  return {};
}

Status WithStack(Call& call, absl::FunctionRef<Status(Stack&)> body) {
  auto* stack = call.inputs[0].As<Stack>();
  if (!stack) return InvalidArgument("the handle is not a stack's");
  std::lock_guard lock(stack->mutex);
  return body(*stack);
}

Status Push(Call& call) {
  HR_RETURN_IF_ERROR(CheckStorable(call.inputs[1]));
  return WithStack(call, [&](Stack& stack) {
    if (stack.values.size() >= stack.size_max) {
      return InvalidArgument("the stack is full, with ", stack.size_max, " values");
    }
    call.outputs[0] = stack.values.emplace_back(std::move(call.inputs[1]));
    return Status();
  });
}

Kernel Pop(Setup& setup) {
  return [type = setup.attrs.TypeAt("elem_type")](Call& call) {
    return WithStack(call, [&](Stack& stack) {
      if (stack.values.empty()) return InvalidArgument("cannot pop from an empty stack");
      call.outputs[0] = std::move(stack.values.back());
      stack.values.pop_back();
      return CheckType(call.outputs[0], type);
    });
  };
}

}  // namespace

constinit const OpTable kStackOps = {
    {"OptionalFromValue(components: list Toutput_types) -> (optional: variant)",
     Unchecked<MakeOptional>},
    {"OptionalNone() -> (optional: variant)", Unchecked<MakeNothing>},
    {"OptionalHasValue(optional: variant) -> (has_value: bool)", Unchecked<HasValue>},
    {"OptionalGetValue(optional: variant) -> (components: list output_types)", GetValue},
    {"StackV2(max_size: int32) -> (handle: resource)", Plain<NewStack>},
    {"StackPushV2(handle: resource, elem: T) -> (output: T)", Unchecked<Push>},
    {"StackPopV2(handle: resource) -> (elem: elem_type)", Pop},
};

}  // namespace headrace::ops
