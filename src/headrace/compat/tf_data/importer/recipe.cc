#include "headrace/compat/tf_data/importer/recipe.h"

#include <map>
#include <unordered_set>

#include "headrace/compat/tf_data/importer/body.h"
#include "headrace/compat/tf_data/importer/rewrites.h"
#include "headrace/ops/strided.h"

namespace headrace::compat::importer {
namespace {

using graph::Endpoint;
using graph::Node;
using Use = Slot::Use;

// Shared parts count each time that they are used, so a few nodes can stand for a huge tree.
constexpr uint64_t kTreeSizeMax = 4096;
constexpr size_t kFilledBytesMax = size_t{2} << 30;

StatusOr<DatasetPtr> DatasetIn(const ops::Value& value) {
  if (auto* dataset = value.As<Dataset>()) return dataset->shared_from_this();
  return InvalidArgument("a value that must be a dataset is none");
}

Status Fill(const Slot& slot, const ops::Value& value, Dataset& dataset) {
  if (const auto* used = value.As<Dataset>()) dataset.size += used->size;
  if (dataset.size > kTreeSizeMax) {
    return InvalidArgument("a dataset may be made of at most ", kTreeSizeMax,
                           " others, counting one anew each time that it is used");
  }
  if (slot.use == Use::kCapture) dataset.captures[slot.callee].push_back(value);
  if (slot.use == Use::kDataset) {
    HR_ASSIGN_OR_RETURN(dataset.inputs.emplace_back(), DatasetIn(value));
  }
  if (slot.use != Use::kArgument) return {};
  if (!value.is_tensor() || value.type() != slot.type ||
      (slot.rank >= 0 && std::ssize(value.tensor().shape()) != slot.rank)) {
    return InvalidArgument("an input must be a ", slot.rank == 0 ? "scalar" : "tensor", " of type ",
                           TypeName(slot.type), ", but is ",
                           value.is_tensor() ? value.tensor().Describe() : "no tensor");
  }
  dataset.args.push_back(value.tensor());
  return {};
}

}  // namespace

// Compiles each of a graph's functions once.
class Recipe::Compiler {
 public:
  Compiler(graph::Library library, Runtime& runtime)
      : library_(std::move(library)), runtime_(runtime) {}

  StatusOr<Step::Callee> CalleeNamed(const std::string& name, bool gives_dataset);

  // For a function that is not in the library.
  StatusOr<TensorFunction> CompileOwn(graph::Function function) {
    std::string name = function.name;
    const std::string added = AddFunction(std::move(function), library_);
    auto compiled = graph::LocalFunction::Make(library_, added, runtime_.NewSite());
    library_.erase(added);
    HR_RETURN_IF_ERROR(compiled.status());
    return TensorFunction(std::move(name), *std::move(compiled));
  }

  // A large constant of one value has been a Fill since it was read. None for any other node.
  StatusOr<std::optional<Tensor>> Filled(const Node& node, const Body& body) {
    if (node.op != "Fill" || node.inputs.size() != 2) return std::nullopt;
    const auto sizes = Body::ConstantOf(body.Maker(node.inputs[0]));
    const auto item = Body::ConstantOf(body.Maker(node.inputs[1]));
    if (!sizes || !item || !item->shape().empty()) return std::nullopt;
    HR_ASSIGN_OR_RETURN(const Shape shape, ops::ShapeIn(*sizes, "dims"));
    const size_t item_bytes = item->ByteSize() + item->strings().size_bytes();
    if (static_cast<size_t>(ops::Count(shape)) > filled_room_ / item_bytes) {
      return InvalidArgument("the graph's constants have more than ", kFilledBytesMax, " bytes");
    }
    filled_room_ -= ops::Count(shape) * item_bytes;
    const ops::Device& device = runtime_.device();
    if (!IsString(item->dtype())) return ops::Expand(device, *item, shape);
    const std::string& text = item->strings()[0];
    return ops::NewStrings(device, shape, ops::Count(shape) * text.size(),
                           [&](int64_t) { return text; });
  }

 private:
  graph::Library library_;
  Runtime& runtime_;
  std::map<std::pair<std::string, bool>, Step::Callee> callees_;
  size_t filled_room_ = kFilledBytesMax;
};

// Writes the recipe of one function.
class Recipe::Writer {
 public:
  Writer(Compiler& compiler, const graph::Function& function, bool is_main)
      : compiler_(compiler), function_(function), body_(function), is_main_(is_main) {}

  StatusOr<std::shared_ptr<const Recipe>> Run() {
    if (function_.results.size() != 1) return InvalidArgument("it must give one dataset");
    recipe_->name_ = function_.name;
    HR_ASSIGN_OR_RETURN(recipe_->result_, Resolve(function_.results[0], {Use::kDataset}, 0));
    HR_RETURN_IF_ERROR(CopyNeededNodes());
    if (!computation_.results.empty() || !computation_.effects.empty()) {
      HR_ASSIGN_OR_RETURN(recipe_->computation_, compiler_.CompileOwn(std::move(computation_)));
    }
    return recipe_;
  }

 private:
  using From = Operand::From;

  const Kind* KindOf(const Node& node) const {
    return is_main_ ? FindKind(node.op) : KindInFunction(node);
  }
  bool IsForDatasets(const Node& node) const { return KindOf(node) || IsDummy(node); }

  StatusOr<Operand> Resolve(const Endpoint& value, const Slot& slot, int depth) {
    if (slot.use == Use::kNone) return Operand();
    const Node* maker = body_.Maker(value);
    if (maker && KindOf(*maker)) return AddLine(*maker, depth);
    std::optional<Tensor> constant = Body::ConstantOf(maker);
    if (!constant && maker && is_main_ && slot.use == Use::kArgument) {
      HR_ASSIGN_OR_RETURN(constant, compiler_.Filled(*maker, body_));
    }
    if (constant) {
      recipe_->constants_.emplace_back(*std::move(constant));
      return Operand{From::kConstant, recipe_->constants_.size() - 1};
    }
    if (is_main_ && slot.use != Use::kCapture) {
      return InvalidArgument(Quoted(value.node), " must be a ",
                             slot.use == Use::kDataset ? "dataset" : "constant", " in the graph");
    }
    computation_.outputs.push_back({absl::StrCat("out", computation_.results.size()), slot.type});
    computation_.results.push_back(value);
    return Operand{From::kComputed, computation_.results.size() - 1};
  }

  StatusOr<Operand> AddLine(const Node& node, int depth) {
    if (const auto found = lines_.find(&node); found != lines_.end()) return found->second;
    if (depth > kDepthMax) {
      return AtNode(node, InvalidArgument("datasets may be stacked at most ", kDepthMax,
                                          " deep, and one cannot be its own input"));
    }
    Line line{.step = {.kind = KindOf(node), .node = node}};
    HR_ASSIGN_OR_RETURN(Layout layout, LayoutOf(*line.step.kind, node));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const StatusOr<Operand> operand = Resolve(node.inputs[i], layout.slots[i], depth + 1);
      if (!operand.ok()) {
        return graph::NamesNode(operand.status()) ? operand.status()
                                                  : AtNode(node, operand.status());
      }
      line.operands.push_back(*operand);
    }
    recipe_->reads_files_ |= line.step.kind->flow == Kind::Flow::kReader;
    for (const CalleeSlot& slot : layout.callees) {
      const std::string name = ops::AttrReader(node.attrs).Function(slot.attr);
      HR_ASSIGN_OR_RETURN(Step::Callee callee, compiler_.CalleeNamed(name, slot.gives_dataset));
      recipe_->reads_files_ |= callee.recipe && callee.recipe->reads_files();
      line.step.callees.push_back(std::move(callee));
    }
    line.slots = std::move(layout.slots);
    recipe_->lines_.push_back(std::move(line));
    return lines_[&node] = Operand{From::kStep, recipe_->lines_.size() - 1};
  }

  // Making a dataset has no effect, so nothing needs to wait for it.
  Status CopyNeededNodes() {
    const auto is_for_datasets = [&](const std::string& name) {
      const Node* maker = body_.Maker({name});
      return maker && IsForDatasets(*maker);
    };
    computation_.effects = function_.effects;
    std::erase_if(computation_.effects, is_for_datasets);
    std::vector<std::string> needed = computation_.effects;
    for (const Endpoint& result : computation_.results) needed.push_back(result.node);
    std::unordered_set<const Node*> seen;
    while (!needed.empty()) {
      const Node* node = body_.Find(needed.back());
      needed.pop_back();
      if (!node || !seen.insert(node).second) continue;
      if (IsForDatasets(*node)) {
        return AtNode(*node, Error(StatusCode::kUnimplemented,
                                   "only a dataset op can take a dataset that is made here"));
      }
      Node& copy = computation_.nodes.emplace_back(*node);
      std::erase_if(copy.controls, is_for_datasets);
      needed.insert(needed.end(), copy.controls.begin(), copy.controls.end());
      for (const Endpoint& input : copy.inputs) needed.push_back(input.node);
    }
    return {};
  }

  Compiler& compiler_;
  const graph::Function& function_;
  const Body body_;
  const bool is_main_;
  std::shared_ptr<Recipe> recipe_ = std::make_shared<Recipe>();
  graph::Function computation_{.name = function_.name, .inputs = function_.inputs};
  std::map<const Node*, Operand> lines_;
};

StatusOr<Step::Callee> Recipe::Compiler::CalleeNamed(const std::string& name, bool gives_dataset) {
  if (const auto found = callees_.find({name, gives_dataset}); found != callees_.end()) {
    return found->second;
  }
  Step::Callee callee;
  const auto compile = [&]() -> Status {
    if (gives_dataset) {
      HR_ASSIGN_OR_RETURN(callee.recipe, Writer(*this, *library_.at(name), false).Run());
      return {};
    }
    HR_ASSIGN_OR_RETURN(auto made, graph::LocalFunction::Make(library_, name, runtime_.NewSite()));
    callee.tensors = std::make_shared<TensorFunction>(name, std::move(made));
    return {};
  };
  HR_RETURN_IF_ERROR(WithContext(compile(), "the function " + Quoted(name)));
  return callees_[{name, gives_dataset}] = callee;
}

StatusOr<std::shared_ptr<const Recipe>> Recipe::Compile(const Surveyed& graph, Runtime& runtime) {
  Compiler compiler(graph.library, runtime);
  return Writer(compiler, graph.main, /*is_main=*/true).Run();
}

StatusOr<DatasetPtr> Recipe::Make(Values args, uint64_t key, const std::stop_token& stop) const {
  if (!computation_) return Assemble({}, key, stop);
  HR_ASSIGN_OR_RETURN(const Values computed, computation_->Call(std::move(args), key, stop));
  return Assemble(computed, key, stop);
}

StatusOr<DatasetPtr> Recipe::Sketch() const { return Assemble({}, 0, {}); }

StatusOr<DatasetPtr> Recipe::Assemble(const Values& computed, uint64_t key,
                                      const std::stop_token& stop) const {
  Values made;
  const auto value_of = [&](const Operand& operand) {
    if (operand.from == Operand::From::kConstant) return constants_[operand.index];
    if (operand.from == Operand::From::kStep) return made[operand.index];
    const bool is_known = operand.from == Operand::From::kComputed && !computed.empty();
    return is_known ? computed[operand.index] : ops::Value();
  };
  for (const Line& line : lines_) {
    auto dataset = std::make_shared<Dataset>();
    dataset->step = &line.step;
    dataset->captures.resize(line.step.callees.size());
    for (size_t i = 0; i < line.slots.size(); ++i) {
      const Status status = Fill(line.slots[i], value_of(line.operands[i]), *dataset);
      HR_RETURN_IF_ERROR(AtNode(line.step.node, status));
    }
    if (!line.step.kind->build) {
      const Recipe& called = *line.step.callees[0].recipe;
      HR_ASSIGN_OR_RETURN(
          dataset, called.Make(std::move(dataset->captures[0]), MixKey(key, made.size()), stop));
    }
    made.emplace_back(std::move(dataset));
  }
  return DatasetIn(value_of(result_));
}

}  // namespace headrace::compat::importer
