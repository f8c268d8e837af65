#include "headrace/compat/tf_data/importer/functions.h"

#include <map>
#include <unordered_set>

#include "headrace/ops/random_stream.h"
#include "headrace/ops/strided.h"

namespace headrace::compat::importer {
namespace {

using graph::Endpoint;
using graph::Node;
using Use = InputSpec::Use;

// A node that is used twice is built twice, so 30 nested zip(d, d) would make a billion cursors.
constexpr uint64_t kTreeSizeMax = 4096;
constexpr size_t kFilledBytesMax = size_t{2} << 30;

StatusOr<DatasetPtr> DatasetIn(const ops::Value& value) {
  if (auto* dataset = value.As<Dataset>()) return dataset->shared_from_this();
  return InvalidArgument("a value that must be a dataset is none");
}

// Checks one input of a node, and stores it in the dataset.
Status AddInput(const InputSpec& spec, const ops::Value& value, Dataset& dataset) {
  if (const auto* used = value.As<Dataset>()) dataset.size += used->size;
  if (dataset.size > kTreeSizeMax) {
    return InvalidArgument("a dataset may be made of at most ", kTreeSizeMax,
                           " others, counting one anew each time that it is used");
  }
  if (spec.use == Use::kCapture) dataset.captures[spec.callee].push_back(value);
  if (spec.use == Use::kDataset) {
    HR_ASSIGN_OR_RETURN(dataset.inputs.emplace_back(), DatasetIn(value));
  }
  if (spec.use != Use::kArgument) return {};
  if (!value.is_tensor() || value.type() != spec.type ||
      (spec.rank >= 0 && std::ssize(value.tensor().shape()) != spec.rank)) {
    return InvalidArgument("an input must be a ", spec.rank == 0 ? "scalar" : "tensor", " of type ",
                           TypeName(spec.type), ", but is ",
                           value.is_tensor() ? value.tensor().Describe() : "no tensor");
  }
  dataset.args.push_back(value.tensor());
  return {};
}

}  // namespace

StatusOr<Values> TensorFunction::Call(Values args, uint64_t key,
                                      const std::stop_token& stop) const {
  const Cancellation cancellation;
  const std::stop_callback link(
      stop, [&] { cancellation.Cancel(Error(StatusCode::kCancelled, "cancelled")); });
  const ops::RandomScope random(key);
  return function_.Call(std::move(args), cancellation);
}

// Compiles each of a graph's functions once.
class DatasetFunction::LibraryCompiler {
 public:
  LibraryCompiler(graph::Library library, Runtime& runtime)
      : library_(std::move(library)), runtime_(runtime) {}

  StatusOr<Callee> CalleeNamed(const std::string& name, bool returns_dataset);

  // For a function that is not in the library.
  StatusOr<TensorFunction> CompileUnlisted(graph::Function function) {
    std::string name = function.name;
    const std::string added = AddFunction(std::move(function), library_);
    auto compiled = graph::LocalFunction::Make(library_, added, runtime_.NewDeviceContext());
    library_.erase(added);
    HR_RETURN_IF_ERROR(compiled.status());
    return TensorFunction(std::move(name), *std::move(compiled));
  }

  // DecodeGraph turns a large constant of one repeated value into a Fill node. This turns such a
  // node back into a tensor. None for any other node.
  StatusOr<std::optional<Tensor>> ConstantOfFill(const Node& node, const NodeIndex& nodes) {
    if (node.op != "Fill" || node.inputs.size() != 2) return std::nullopt;
    const auto sizes = nodes.Constant(node.inputs[0]);
    const auto item = nodes.Constant(node.inputs[1]);
    if (!sizes || !item || !item->shape().empty()) return std::nullopt;
    HR_ASSIGN_OR_RETURN(const Shape shape, ops::ShapeIn(*sizes, "dims"));
    const size_t item_bytes = item->ByteSize() + item->strings().size_bytes();
    if (static_cast<size_t>(ops::Count(shape)) > fill_bytes_left_ / item_bytes) {
      return InvalidArgument("the graph's constants have more than ", kFilledBytesMax, " bytes");
    }
    fill_bytes_left_ -= ops::Count(shape) * item_bytes;
    const ops::Device& device = runtime_.device();
    if (!IsString(item->dtype())) return ops::Expand(device, *item, shape);
    const std::string& text = item->strings()[0];
    return ops::NewStrings(device, shape, ops::Count(shape) * text.size(),
                           [&](int64_t) { return text; });
  }

 private:
  graph::Library library_;
  Runtime& runtime_;
  std::map<std::pair<std::string, bool>, Callee> callees_;
  size_t fill_bytes_left_ = kFilledBytesMax;
};

// Compiles one function that returns a dataset.
class DatasetFunction::FunctionCompiler {
 public:
  FunctionCompiler(LibraryCompiler& compiler, const graph::Function& function, bool is_main)
      : compiler_(compiler), function_(function), nodes_(function), is_main_(is_main) {}

  StatusOr<std::shared_ptr<const DatasetFunction>> Run() {
    if (function_.results.size() != 1) return InvalidArgument("it must give one dataset");
    compiled_->name_ = function_.name;
    HR_ASSIGN_OR_RETURN(compiled_->result_, Resolve(function_.results[0], {Use::kDataset}, 0));
    HR_RETURN_IF_ERROR(CopyNeededNodes());
    if (!computation_.results.empty() || !computation_.effects.empty()) {
      HR_ASSIGN_OR_RETURN(compiled_->computation_,
                          compiler_.CompileUnlisted(std::move(computation_)));
    }
    return compiled_;
  }

 private:
  using From = Operand::From;

  const DatasetOp* OpOf(const Node& node) const {
    return is_main_ ? FindDatasetOp(node.op) : FindDatasetOpInFunction(node);
  }
  bool IsForDatasets(const Node& node) const { return OpOf(node) || IsDummy(node); }

  StatusOr<Operand> Resolve(const Endpoint& value, const InputSpec& spec, int depth) {
    if (spec.use == Use::kIgnored) return Operand();
    const Node* producer = nodes_.Producer(value);
    if (producer && OpOf(*producer)) return AddStatement(*producer, depth);
    std::optional<Tensor> constant = nodes_.Constant(value);
    if (!constant && producer && is_main_ && spec.use == Use::kArgument) {
      HR_ASSIGN_OR_RETURN(constant, compiler_.ConstantOfFill(*producer, nodes_));
    }
    if (constant) {
      compiled_->constants_.emplace_back(*std::move(constant));
      return Operand{From::kConstant, compiled_->constants_.size() - 1};
    }
    if (is_main_ && spec.use != Use::kCapture) {
      return InvalidArgument(Quoted(value.node), " must be a ",
                             spec.use == Use::kDataset ? "dataset" : "constant", " in the graph");
    }
    computation_.outputs.push_back({absl::StrCat("out", computation_.results.size()), spec.type});
    computation_.results.push_back(value);
    return Operand{From::kComputed, computation_.results.size() - 1};
  }

  StatusOr<Operand> AddStatement(const Node& node, int depth) {
    if (const auto found = statements_.find(&node); found != statements_.end())
      return found->second;
    if (depth > kDepthMax) {
      return AtNode(node, InvalidArgument("datasets may be stacked at most ", kDepthMax,
                                          " deep, and one cannot be its own input"));
    }
    Statement statement{.compiled = {.op = OpOf(node), .node = node}};
    HR_ASSIGN_OR_RETURN(NodeSignature signature, SignatureOf(*statement.compiled.op, node));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const StatusOr<Operand> operand = Resolve(node.inputs[i], signature.inputs[i], depth + 1);
      if (!operand.ok()) {
        return graph::NamesNode(operand.status()) ? operand.status()
                                                  : AtNode(node, operand.status());
      }
      statement.operands.push_back(*operand);
    }
    compiled_->reads_files_ |= statement.compiled.op->category == DatasetOp::Category::kReader;
    for (const FunctionAttr& spec : signature.callees) {
      const std::string name = ops::AttrReader(node.attrs).Function(spec.attr);
      HR_ASSIGN_OR_RETURN(Callee callee, compiler_.CalleeNamed(name, spec.returns_dataset));
      compiled_->reads_files_ |= callee.dataset_function && callee.dataset_function->reads_files();
      statement.compiled.callees.push_back(std::move(callee));
    }
    statement.inputs = std::move(signature.inputs);
    compiled_->statements_.push_back(std::move(statement));
    return statements_[&node] = Operand{From::kStatement, compiled_->statements_.size() - 1};
  }

  // Copies into computation_ the nodes that its results and effects need. Control edges from
  // dataset ops are dropped, since making a dataset has no side effect.
  Status CopyNeededNodes() {
    const auto is_for_datasets = [&](const std::string& name) {
      const Node* producer = nodes_.Producer({name});
      return producer && IsForDatasets(*producer);
    };
    computation_.effects = function_.effects;
    std::erase_if(computation_.effects, is_for_datasets);
    std::vector<std::string> needed = computation_.effects;
    for (const Endpoint& result : computation_.results) needed.push_back(result.node);
    std::unordered_set<const Node*> seen;
    while (!needed.empty()) {
      const Node* node = nodes_.Find(needed.back());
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

  LibraryCompiler& compiler_;
  const graph::Function& function_;
  const NodeIndex nodes_;
  const bool is_main_;
  std::shared_ptr<DatasetFunction> compiled_ = std::make_shared<DatasetFunction>();
  graph::Function computation_{.name = function_.name, .inputs = function_.inputs};
  std::map<const Node*, Operand> statements_;
};

StatusOr<Callee> DatasetFunction::LibraryCompiler::CalleeNamed(const std::string& name,
                                                               bool returns_dataset) {
  if (const auto found = callees_.find({name, returns_dataset}); found != callees_.end()) {
    return found->second;
  }
  Callee callee;
  const auto compile = [&]() -> Status {
    if (returns_dataset) {
      HR_ASSIGN_OR_RETURN(callee.dataset_function,
                          FunctionCompiler(*this, *library_.at(name), false).Run());
      return {};
    }
    HR_ASSIGN_OR_RETURN(auto made,
                        graph::LocalFunction::Make(library_, name, runtime_.NewDeviceContext()));
    callee.tensor_function = std::make_shared<TensorFunction>(name, std::move(made));
    return {};
  };
  HR_RETURN_IF_ERROR(WithContext(compile(), "the function " + Quoted(name)));
  return callees_[{name, returns_dataset}] = callee;
}

StatusOr<std::shared_ptr<const DatasetFunction>> DatasetFunction::Compile(const DatasetGraph& graph,
                                                                          Runtime& runtime) {
  LibraryCompiler compiler(graph.library, runtime);
  return FunctionCompiler(compiler, graph.main, /*is_main=*/true).Run();
}

StatusOr<DatasetPtr> DatasetFunction::Call(Values args, uint64_t key,
                                           const std::stop_token& stop) const {
  if (!computation_) return Assemble({}, key, stop);
  HR_ASSIGN_OR_RETURN(const Values computed, computation_->Call(std::move(args), key, stop));
  return Assemble(computed, key, stop);
}

StatusOr<DatasetPtr> DatasetFunction::Assemble(const Values& computed, uint64_t key,
                                               const std::stop_token& stop) const {
  Values made;
  const auto value_of = [&](const Operand& operand) {
    if (operand.from == Operand::From::kConstant) return constants_[operand.index];
    if (operand.from == Operand::From::kStatement) return made[operand.index];
    const bool is_known = operand.from == Operand::From::kComputed && !computed.empty();
    return is_known ? computed[operand.index] : ops::Value();
  };
  for (const Statement& statement : statements_) {
    auto dataset = std::make_shared<Dataset>();
    dataset->compiled = &statement.compiled;
    dataset->captures.resize(statement.compiled.callees.size());
    for (size_t i = 0; i < statement.inputs.size(); ++i) {
      const Status status =
          AddInput(statement.inputs[i], value_of(statement.operands[i]), *dataset);
      HR_RETURN_IF_ERROR(AtNode(statement.compiled.node, status));
    }
    if (!statement.compiled.op->build) {
      const DatasetFunction& called = *statement.compiled.callees[0].dataset_function;
      HR_ASSIGN_OR_RETURN(
          dataset, called.Call(std::move(dataset->captures[0]), MixKey(key, made.size()), stop));
    }
    made.emplace_back(std::move(dataset));
  }
  return DatasetIn(value_of(result_));
}

}  // namespace headrace::compat::importer
