// Writes tf.data graphs for tests. Elements are tuples of 64-bit integers.
#pragma once

#include <functional>

#include "headrace/graph/graph_proto.h"
#include "headrace/graph/test_functions.h"

namespace headrace::compat::importer {

// Of the graph itself, or of one of its functions.
class GraphWriter {
 public:
  using Out = graph::Endpoint;
  using Type = ops::Type;
  using Attr = ops::Attr;
  // The function's inputs are "a", and "b" if it has two.
  using Body = std::function<Out(GraphWriter&)>;

  static tf::Graph Write(const Body& body) {
    tf::Graph message;
    GraphWriter writer(message);
    writer.Add("_Retval", {body(writer)});
    graph::EncodeNodes(writer.nodes_, message);
    return message;
  }

  Out Add(std::string op, std::vector<Out> inputs, ops::Attrs attrs = {}) {
    attrs.try_emplace("T", Attr::Of(Type::kInt64));
    const std::string name = absl::StrCat("n", nodes_.size());
    nodes_.push_back({name, std::move(op), "", std::move(inputs), {}, std::move(attrs)});
    return {name};
  }

  Out Constant(const Tensor& value) {
    return Add("Const", {},
               {{"dtype", Attr::Of(ops::TypeOf(value.dtype()))}, {"value", Attr::Of(value)}});
  }
  Out Int(int64_t number) { return Constant(graph::Scalar(number)); }
  Out Bool(bool value) {
    return Constant({DType::kBool, {}, Buffer::Adopt({value ? '\1' : '\0'})});
  }
  Out String(const std::string& text) { return Constant({DType::kBytes, {}, {text}}); }

  static Attr Types(Type type) {
    return {.kind = Attr::Kind::kType, .is_list = true, .ints = {static_cast<int64_t>(type)}};
  }

  Attr Function(const std::vector<Type>& inputs, Type output, const Body& body) {
    GraphWriter writer(message_);
    const Out result = body(writer);
    tf::Graph nodes;
    graph::EncodeNodes(writer.nodes_, nodes);
    const std::string name = absl::StrCat("f", message_.library().functions_size());
    tf::Function& function = *message_.mutable_library()->add_functions();
    *function.mutable_nodes() = nodes.nodes();
    auto& signature = *function.mutable_signature();
    signature.set_name(name);
    const auto declare = [](tf::Function::Parameter* parameter, const char* label, Type type) {
      parameter->set_name(label);
      parameter->set_type(static_cast<int>(type));
    };
    for (size_t i = 0; i < inputs.size(); ++i) {
      declare(signature.add_inputs(), i == 0 ? "a" : "b", inputs[i]);
    }
    declare(signature.add_outputs(), "out", output);
    function.add_results()->set_name("out");
    function.mutable_results(0)->set_source(result.node);
    return {.kind = Attr::Kind::kFunction, .strings = {name}};
  }

  Out Range(const Out& stop) { return Add("RangeDataset", {Int(0), stop, Int(1)}); }
  Out Range(int64_t stop) { return Range(Int(stop)); }
  // "Take" makes a TakeDataset, and so on.
  Out Counted(const std::string& op, const Out& input, int64_t count) {
    return Add(op + "Dataset", {input, Int(count)});
  }
  Out Shuffle(const Out& input, int64_t size, int64_t seed = 0) {
    return Add("ShuffleDataset", {input, Int(size), Int(seed), Int(seed)});
  }
  Out Batch(const Out& input, int64_t size) {
    return Add("BatchDatasetV2", {input, Int(size), Bool(false)});
  }
  Out Cache(const Out& input) { return Add("CacheDataset", {input, String("")}); }
  Out Zip(const Out& one, const Out& other) {
    return Add("ZipDataset", {one, other}, {{"N", Attr::Int(2)}});
  }
  Out Map(const Out& input, const Body& body) {
    return Add("MapDataset", {input}, {{"f", Function({Type::kInt64}, Type::kInt64, body)}});
  }
  Out Filter(const Out& input, const Body& body) {
    return Add("FilterDataset", {input},
               {{"predicate", Function({Type::kInt64}, Type::kBool, body)}});
  }
  Out Interleave(const Out& input, int64_t cycle, int64_t block, const Body& body,
                 Type type = Type::kInt64) {
    return Add("InterleaveDataset", {input, Int(cycle), Int(block)},
               {{"f", Function({type}, Type::kVariant, body)}});
  }

 private:
  explicit GraphWriter(tf::Graph& message) : message_(message) {}

  tf::Graph& message_;
  std::vector<graph::Node> nodes_;
};

}  // namespace headrace::compat::importer
