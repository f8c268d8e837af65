#include "headrace/graph/graph_proto.h"

#include "headrace/ops/tensor_proto.h"

namespace headrace::graph {
namespace {

using Kind = Attr::Kind;

// TensorFlow 2.19's graph version. With a low one, its workers read some attrs in older ways.
constexpr int kProducer = 2129;
constexpr size_t kRepeatedItemsMin = 1 << 18;

Status AddShape(const tf::Shape& message, Attr& attr) {
  attr.kind = Kind::kShape;
  HR_ASSIGN_OR_RETURN(attr.shapes.emplace_back(), ops::DecodeShape(message));
  return {};
}

Status AddTensor(const tf::Tensor& message, Attr& attr, size_t& room) {
  attr.kind = Kind::kTensor;
  HR_ASSIGN_OR_RETURN(const Value value, ops::DecodeValue(message, room));
  if (!value.is_tensor()) return Error(StatusCode::kUnimplemented, "a handle cannot be a constant");
  attr.tensors.push_back(value.tensor());
  return {};
}

Status DecodeList(const tf::Attr::List& list, Attr& attr, size_t& room) {
  attr.is_list = true;
  const auto take = [&](const auto& items, Kind kind, auto& target) {
    if (items.empty()) return;
    attr.kind = kind;
    target.assign(items.begin(), items.end());
  };
  take(list.strings(), Kind::kString, attr.strings);
  take(list.ints(), Kind::kInt, attr.ints);
  take(list.floats(), Kind::kFloat, attr.floats);
  take(list.bools(), Kind::kBool, attr.ints);
  take(list.types(), Kind::kType, attr.ints);
  for (const tf::Shape& shape : list.shapes()) HR_RETURN_IF_ERROR(AddShape(shape, attr));
  for (const tf::Tensor& tensor : list.tensors()) HR_RETURN_IF_ERROR(AddTensor(tensor, attr, room));
  for (const tf::Attr::Function& function : list.functions()) {
    attr.kind = Kind::kFunction;
    attr.strings.push_back(function.name());
  }
  return {};
}

Status DecodeAttr(const tf::Attr& message, Attr& attr, size_t& room) {
  if (message.has_list()) return DecodeList(message.list(), attr, room);
  if (message.has_shape()) return AddShape(message.shape(), attr);
  if (message.has_tensor()) return AddTensor(message.tensor(), attr, room);
  if (message.has_placeholder()) {
    return Error(StatusCode::kUnimplemented, "functions that take attrs are not supported");
  }
  if (message.has_text()) attr = Attr::String(message.text());
  if (message.has_integer()) attr = Attr::Int(message.integer());
  if (message.has_real()) attr = Attr::Float(message.real());
  if (message.has_flag()) attr = Attr::Bool(message.flag());
  if (message.has_type()) attr = Attr::Of(static_cast<Type>(message.type()));
  if (message.has_function())
    attr = {.kind = Kind::kFunction, .strings = {message.function().name()}};
  return {};
}

Status DecodeParts(const tf::Node& message, Node& node, size_t& room) {
  for (const std::string& input : message.inputs()) {
    if (input.starts_with('^')) {
      node.controls.push_back(input.substr(1));
    } else {
      HR_ASSIGN_OR_RETURN(node.inputs.emplace_back(), Endpoint::Parse(input));
    }
  }
  for (const tf::Node::Entry& entry : message.attrs()) {
    // Those with an underscore are notes that TensorFlow leaves for itself.
    if (entry.name().starts_with('_') && entry.name() != "_class") continue;
    Attr& attr = node.attrs[entry.name()] = {};
    attr.unreadable =
        WithContext(DecodeAttr(entry.attr(), attr, room), "its attr " + Quoted(entry.name()));
    if (attr.unreadable.code() != StatusCode::kUnimplemented) HR_RETURN_IF_ERROR(attr.unreadable);
  }
  return {};
}

// Whether the tensor is one value repeated very many times.
bool IsRepeated(const tf::Tensor& message) {
  const ops::PartialShape shape = ops::DecodeShape(message.shape()).value_or(std::nullopt);
  if (!shape || ItemCount(*shape).value_or(0) < kRepeatedItemsMin) return false;
  if (!message.content().empty() || message.ByteSizeLong() > kRepeatedItemsMin) return false;
  tf::Tensor scalar = message;
  scalar.clear_shape();
  size_t room = ops::kMessageBytesMax;
  return ops::DecodeValue(scalar, room).ok();
}

// An optimiser's slots start as constants of one value that are as large as their variables. As a
// Fill, such a constant takes memory only where and while it is used.
Status DecodeAsFill(tf::Node message, int value_index, std::vector<Node>& nodes, size_t& room) {
  tf::Tensor& value = *message.mutable_attrs(value_index)->mutable_attr()->mutable_tensor();
  const Shape shape = **ops::DecodeShape(value.shape());
  value.clear_shape();
  Node item{.name = message.name() + "/_item", .op = "Const", .device = message.device()};
  HR_RETURN_IF_ERROR(DecodeParts(message, item, room));
  Node sizes = item;
  sizes.name = message.name() + "/_sizes";
  sizes.attrs["dtype"] = Attr::Of(Type::kInt64);
  sizes.attrs["value"] =
      Attr::Of(Tensor(DType::kInt64, {std::ssize(shape)},
                      Buffer::CopyOf({reinterpret_cast<const char*>(shape.data()),
                                      shape.size() * sizeof(int64_t)})));
  Node fill{message.name(), "Fill", message.device(), {{sizes.name}, {item.name}}, {}, item.attrs};
  std::erase_if(fill.attrs, [](const auto& attr) { return attr.first != "_class"; });
  fill.attrs["T"] = Attr::Of(static_cast<Type>(value.type()));
  fill.attrs["index_type"] = Attr::Of(Type::kInt64);
  nodes.insert(nodes.end(), {std::move(sizes), std::move(item), std::move(fill)});
  return {};
}

Status DecodeNode(const tf::Node& message, std::vector<Node>& nodes, size_t& room) {
  for (int i = 0; message.op() == "Const" && i < message.attrs_size(); ++i) {
    if (message.attrs(i).name() != "value" || !IsRepeated(message.attrs(i).attr().tensor()))
      continue;
    return AtNode(message.name(), message.op(), DecodeAsFill(message, i, nodes, room));
  }
  Node& node = nodes.emplace_back(
      Node{.name = message.name(), .op = message.op(), .device = message.device()});
  return AtNode(node, DecodeParts(message, node, room));
}

Status DecodeFunction(const tf::Function& message, Function& function, size_t& room) {
  const auto to_arg = [](const tf::Function::Parameter& parameter) {
    return ops::Arg{.name = parameter.name(), .type = static_cast<Type>(parameter.type())};
  };
  std::map<std::string, std::string> results;
  for (const auto& result : message.results()) results[result.name()] = result.source();
  for (const auto& input : message.signature().inputs()) function.inputs.push_back(to_arg(input));
  for (const auto& output : message.signature().outputs()) {
    function.outputs.push_back(to_arg(output));
    HR_ASSIGN_OR_RETURN(function.results.emplace_back(), Endpoint::Parse(results[output.name()]));
  }
  for (const auto& effect : message.control_results()) function.effects.push_back(effect.source());
  for (const tf::Node& node : message.nodes()) {
    HR_RETURN_IF_ERROR(DecodeNode(node, function.nodes, room));
  }
  return {};
}

void EncodeList(const Attr& attr, tf::Attr::List& list) {
  for (const int64_t number : attr.ints) {
    if (attr.kind == Kind::kInt) list.add_ints(number);
    if (attr.kind == Kind::kBool) list.add_bools(number != 0);
    if (attr.kind == Kind::kType) list.add_types(static_cast<int>(number));
  }
  for (const std::string& text : attr.strings) {
    attr.kind == Kind::kString ? list.add_strings(text) : list.add_functions()->set_name(text);
  }
  for (const float number : attr.floats) list.add_floats(number);
  for (const ops::PartialShape& shape : attr.shapes) ops::EncodeShape(shape, *list.add_shapes());
  for (const Tensor& tensor : attr.tensors) ops::EncodeConstant(tensor, *list.add_tensors());
}

void EncodeAttr(const Attr& attr, tf::Attr& message) {
  if (!attr.unreadable.ok()) return;
  if (attr.is_list) return EncodeList(attr, *message.mutable_list());
  switch (attr.kind) {
    case Kind::kNone:
      return;
    case Kind::kInt:
      return message.set_integer(attr.ints[0]);
    case Kind::kBool:
      return message.set_flag(attr.ints[0] != 0);
    case Kind::kType:
      return message.set_type(static_cast<int>(attr.ints[0]));
    case Kind::kFloat:
      return message.set_real(attr.floats[0]);
    case Kind::kString:
      return message.set_text(attr.strings[0]);
    case Kind::kFunction:
      return message.mutable_function()->set_name(attr.strings[0]);
    case Kind::kShape:
      return ops::EncodeShape(attr.shapes[0], *message.mutable_shape());
    case Kind::kTensor:
      return ops::EncodeConstant(attr.tensors[0], *message.mutable_tensor());
  }
}

}  // namespace

StatusOr<Graph> DecodeGraph(const tf::Graph& message) {
  size_t room = ops::kMessageBytesMax;
  Library library;
  for (const tf::Function& each : message.library().functions()) {
    auto function = std::make_shared<Function>();
    function->name = each.signature().name();
    HR_RETURN_IF_ERROR(WithContext(DecodeFunction(each, *function, room),
                                   "the function " + Quoted(function->name)));
    library[function->name] = function;
  }
  Graph graph(std::move(library));
  for (const tf::Node& each : message.nodes()) {
    std::vector<Node> nodes;
    HR_RETURN_IF_ERROR(DecodeNode(each, nodes, room));
    for (Node& node : nodes) HR_RETURN_IF_ERROR(graph.Add(std::move(node)));
  }
  return graph;
}

void EncodeNodes(std::span<const Node> nodes, tf::Graph& message) {
  message.mutable_versions()->set_producer(kProducer);
  for (const Node& node : nodes) {
    tf::Node& target = *message.add_nodes();
    target.set_name(node.name);
    target.set_op(node.op);
    target.set_device(node.device);
    for (const Endpoint& input : node.inputs) {
      target.add_inputs(input.output == 0 ? input.node : input.ToString());
    }
    for (const std::string& control : node.controls) target.add_inputs("^" + control);
    for (const auto& [name, attr] : node.attrs) {
      tf::Node::Entry& entry = *target.add_attrs();
      entry.set_name(name);
      EncodeAttr(attr, *entry.mutable_attr());
    }
  }
}

}  // namespace headrace::graph
