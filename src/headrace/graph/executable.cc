#include "headrace/graph/executable.h"

namespace headrace::graph {
namespace {

// Until it has been timed, a kernel is taken for a slow one.
constexpr int64_t kUnknownNanoseconds = 100'000;

Status CheckConstants(const Node& node, size_t bytes_max) {
  for (const auto& [name, attr] : node.attrs) {
    for (const Tensor& tensor : attr.tensors) {
      if (tensor.ByteSize() <= bytes_max) continue;
      return Error(StatusCode::kResourceExhausted, "a constant of ", tensor.Describe(),
                   " is over the limit of ", bytes_max, " bytes");
    }
  }
  return {};
}

Status Prepare(const Node& node, DeviceContext& device_context,
               Executable::Instruction& instruction) {
  const Topology::NodeInfo& info = instruction.info;
  HR_RETURN_IF_ERROR(CheckConstants(node, device_context.device().tensor_bytes_max));
  if (info.role == Role::kSend || info.role == Role::kRecv) {
    HR_ASSIGN_OR_RETURN(instruction.edge, DeviceEdge::OfNode(node));
    instruction.key_prefix = instruction.edge.Prefix();
  } else if (info.role == Role::kArg || info.role == Role::kRetval) {
    ops::AttrReader attrs(node.attrs);
    instruction.index = attrs.Int("index");
    return attrs.status();
  } else if (info.op->spec.make) {
    HR_ASSIGN_OR_RETURN(instruction.kernel, device_context.KernelFor(node, *info.op));
    instruction.nanoseconds = kUnknownNanoseconds;
  }
  return {};
}

void MarkLastUses(Executable::Instruction& instruction) {
  std::vector<bool> is_used(instruction.info.outputs.size());
  for (auto edge = instruction.edges.rbegin(); edge != instruction.edges.rend(); ++edge) {
    if (edge->output < 0) continue;
    edge->is_last = !is_used[edge->output];
    is_used[edge->output] = true;
  }
}

}  // namespace

DeviceContext::DeviceContext(ops::Device device, std::shared_ptr<ops::Variables> variables)
    : variables_(std::move(variables)), device_(std::move(device)) {
  device_.variables = variables_.get();
}

StatusOr<ops::Kernel> DeviceContext::KernelFor(const Node& node, const ops::Op& op) {
  ops::AttrReader attrs(node.attrs);
  ops::Setup setup{attrs, node.name, device_};
  ops::Kernel made = op.spec.make(setup);
  HR_RETURN_IF_ERROR(attrs.status());
  if (!op.spec.keeps_state) return made;
  std::lock_guard lock(mutex_);
  std::shared_ptr<ops::Kernel>& kept = kept_[{node.name, node.op}];
  if (!kept) kept = std::make_shared<ops::Kernel>(std::move(made));
  return ops::Kernel([kept](ops::Call& call) { return (*kept)(call); });
}

StatusOr<std::shared_ptr<const Executable>> Executable::Compile(
    const Graph& graph, std::shared_ptr<DeviceContext> device_context) {
  HR_ASSIGN_OR_RETURN(const Topology topology, Analyze(graph));
  auto executable = std::make_shared<Executable>();
  executable->device_context = std::move(device_context);
  for (const Topology::Frame& frame : topology.frames) executable->frames.push_back({frame});
  executable->instructions.resize(topology.nodes.size());
  for (int index = 0; index < std::ssize(topology.nodes); ++index) {
    const Node& node = graph.nodes()[index];
    Instruction& instruction = executable->instructions[index];
    const Topology::NodeInfo& info = instruction.info = topology.nodes[index];
    instruction.name = node.name;
    HR_RETURN_IF_ERROR(AtNode(node, Prepare(node, *executable->device_context, instruction)));

    Frame& frame = executable->frames[info.frame];
    instruction.position = static_cast<int>(frame.nodes.size());
    instruction.first_input = frame.inputs;
    frame.nodes.push_back(index);
    frame.inputs += static_cast<int>(info.sources.size());
    if (info.role == Role::kExit) frame.exits.push_back(index);
    if (info.role == Role::kEnter || info.role == Role::kEnterConstant)
      ++executable->frames[info.output_frame].enters;
    if (info.sources.empty() && info.controls.empty()) executable->roots.push_back(index);

    for (int input = 0; input < std::ssize(info.sources); ++input) {
      const OutputRef& source = info.sources[input];
      executable->instructions[source.node].edges.push_back({index, input, source.output});
      instruction.forward_inputs += topology.IsBackEdge(source.node, index) ? 0 : 1;
    }
    for (const int source : info.controls)
      executable->instructions[source].edges.push_back({index});
  }
  for (Instruction& instruction : executable->instructions) MarkLastUses(instruction);
  return executable;
}

}  // namespace headrace::graph
