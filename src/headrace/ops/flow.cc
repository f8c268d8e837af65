// Ops that bring values in, pass them on and steer them. Those without a kernel are graph/'s.
#include <algorithm>

#include "headrace/ops/families.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

Kernel PassOn(Setup& /*setup*/) {
  return [](Call& call) {
    std::ranges::move(call.inputs, call.outputs.begin());
    return Status();
  };
}

Kernel Constant(Setup& setup) {
  std::optional<Tensor> value = setup.attrs.TensorAt("value");
  if (const Type type = setup.attrs.TypeAt("dtype"); value && TypeOf(value->dtype()) != type) {
    setup.attrs.Refuse(
        InvalidArgument("the value is ", value->Describe(), ", not of ", TypeName(type)));
  }
  return value ? Returning(*std::move(value)) : nullptr;
}

Kernel Unfed(Setup& setup) {
  return [wanted = TypeName(setup.attrs.TypeAt("dtype")) + Describe(setup.attrs.ShapeAt("shape"))](
             Call&) { return InvalidArgument("this placeholder must be fed a value of ", wanted); };
}

}  // namespace

constinit const OpTable kFlowOps = {
    {"Const() -> (output: dtype)", Constant},
    {"HostConst() -> (output: dtype)", Constant},
    {"Placeholder() -> (output: dtype)", Unfed},
    {"PlaceholderWithDefault(input: dtype) -> (output: dtype)", PassOn},
    {"NoOp() -> ()", PassOn},
    {"ControlTrigger() -> ()", PassOn},
    {"Identity(input: T) -> (output: T)", PassOn},
    {"IdentityN(input: list T) -> (output: list T)", PassOn},
    {"RefIdentity(input: ref T) -> (output: ref T)", PassOn},
    {"Snapshot(input: T) -> (output: T)", PassOn},
    {"StopGradient(input: T) -> (output: T)", PassOn},
    {"PreventGradient(input: T) -> (output: T)", PassOn},
    {"LoopCond(input: bool) -> (output: bool)", PassOn},
    {"Enter(data: T) -> (output: T)", PassOn},
    {"RefEnter(data: ref T) -> (output: ref T)", PassOn},
    {"Exit(data: T) -> (output: T)", PassOn},
    {"NextIteration(data: T) -> (output: T)", PassOn},
    {"Switch(data: T, pred: bool) -> (output_false: T, output_true: T)"},
    {"RefSwitch(data: ref T, pred: bool) -> (output_false: ref T, output_true: ref T)"},
    {"Merge(inputs: N * T) -> (output: T, value_index: int32)"},
    {"If(cond: Tcond, input: list Tin) -> (output: list Tout)"},
    {"StatelessIf(cond: Tcond, input: list Tin) -> (output: list Tout)"},
    {"While(input: list T) -> (output: list T)"},
    {"StatelessWhile(input: list T) -> (output: list T)"},
    {"PartitionedCall(args: list Tin) -> (output: list Tout)"},
    {"StatefulPartitionedCall(args: list Tin) -> (output: list Tout)"},
    {"_Arg() -> (output: T)"},
    {"_Retval(input: T) -> ()"},
    {"_Send(tensor: T) -> ()"},
    {"_HostSend(tensor: T) -> ()"},
    {"_Recv() -> (tensor: tensor_type)"},
    {"_HostRecv() -> (tensor: tensor_type)"},
};

}  // namespace headrace::ops
