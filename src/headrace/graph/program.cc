#include "headrace/graph/program.h"

#include <algorithm>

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

Status Prepare(const Node& node, Site& site, Program::Instruction& instruction) {
  const Wiring::Facts& facts = instruction.facts;
  HR_RETURN_IF_ERROR(CheckConstants(node, site.device().tensor_bytes_max));
  if (facts.role == Role::kSend || facts.role == Role::kRecv) {
    HR_ASSIGN_OR_RETURN(instruction.crossing, Crossing::OfNode(node));
    instruction.key_prefix = instruction.crossing.Prefix();
  } else if (facts.role == Role::kArg || facts.role == Role::kRetval) {
    ops::AttrReader attrs(node.attrs);
    instruction.index = attrs.Int("index");
    return attrs.status();
  } else if (facts.op->spec.make) {
    HR_ASSIGN_OR_RETURN(instruction.kernel, site.KernelFor(node, *facts.op));
    instruction.nanoseconds = kUnknownNanoseconds;
  }
  return {};
}

void MarkLastUses(Program::Instruction& instruction) {
  std::vector<bool> is_used(instruction.facts.outputs.size());
  for (auto edge = instruction.edges.rbegin(); edge != instruction.edges.rend(); ++edge) {
    if (edge->output < 0) continue;
    edge->is_last = !is_used[edge->output];
    is_used[edge->output] = true;
  }
}

}  // namespace

Site::Site(ops::Device device, std::shared_ptr<ops::Variables> variables)
    : variables_(std::move(variables)), device_(std::move(device)) {
  device_.variables = variables_.get();
}

StatusOr<ops::Kernel> Site::KernelFor(const Node& node, const ops::Op& op) {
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

StatusOr<std::shared_ptr<const Program>> Program::Compile(const Graph& graph,
                                                          std::shared_ptr<Site> site) {
  HR_ASSIGN_OR_RETURN(const Wiring wiring, Analyze(graph));
  auto program = std::make_shared<Program>();
  program->site = std::move(site);
  for (const Wiring::Frame& frame : wiring.frames) program->frames.push_back({frame});
  program->instructions.resize(wiring.nodes.size());
  for (int index = 0; index < std::ssize(wiring.nodes); ++index) {
    const Node& node = graph.nodes()[index];
    Instruction& instruction = program->instructions[index];
    const Wiring::Facts& facts = instruction.facts = wiring.nodes[index];
    instruction.name = node.name;
    HR_RETURN_IF_ERROR(AtNode(node, Prepare(node, *program->site, instruction)));

    Frame& frame = program->frames[facts.frame];
    instruction.position = static_cast<int>(frame.nodes.size());
    instruction.first_input = frame.inputs;
    frame.nodes.push_back(index);
    frame.inputs += static_cast<int>(facts.sources.size());
    if (facts.role == Role::kExit) frame.exits.push_back(index);
    if (facts.role == Role::kEnter || facts.role == Role::kEnterConstant)
      ++program->frames[facts.output_frame].enters;
    if (facts.sources.empty() && facts.controls.empty()) program->roots.push_back(index);

    for (int input = 0; input < std::ssize(facts.sources); ++input) {
      const Wire& source = facts.sources[input];
      program->instructions[source.node].edges.push_back({index, input, source.output});
      instruction.forward_inputs += wiring.IsBackEdge(source.node, index) ? 0 : 1;
    }
    for (const int source : facts.controls) program->instructions[source].edges.push_back({index});
  }
  for (Instruction& instruction : program->instructions) MarkLastUses(instruction);
  return program;
}

}  // namespace headrace::graph
