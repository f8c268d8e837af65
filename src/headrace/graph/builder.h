// Writes a graph node by node, and refuses a wrong op, count or type at once. See docs/graphs.md.
#pragma once

#include <initializer_list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/cluster/names.h"
#include "headrace/graph/graph.h"

namespace headrace::graph {

// The op of that name, if it has that many arguments. A list counts as one.
StatusOr<const ops::Op*> OpTaking(std::string_view name, size_t arguments);

// A graph, and a scope for its new nodes. Copies add to the same graph. Not thread-safe.
class Builder {
 public:
  // One argument of an op: an output, or a list of them where the op takes one.
  struct Input {
    Input(Endpoint output) : outputs{std::move(output)}, is_list(false) {}
    Input(std::vector<Endpoint> list) : outputs(std::move(list)) {}
    Input(std::initializer_list<Endpoint> list) : outputs(list) {}

    std::vector<Endpoint> outputs;
    bool is_list = true;
  };

  struct Variable {
    Endpoint handle;  // For ops such as ResourceGather, which then run where the variable is.
    Endpoint value;   // A read that waits for nothing.
    std::string initializer;
  };

  // Adding a node invalidates references into it.
  const Graph& graph() const { return shared_->graph; }

  // A scope whose nodes ask for `device`. The parts that it leaves out are this scope's.
  StatusOr<Builder> On(std::string_view device) const;
  // A scope whose ops also wait for these nodes.
  StatusOr<Builder> After(const std::vector<std::string>& nodes) const;

  // Adds a node, and gives its name with the output 0, whether or not it has one. The attrs for
  // types and counts follow from the inputs where they can. A `name` that is taken gets a number.
  StatusOr<Endpoint> Op(std::string_view op, const std::vector<Input>& inputs, Attrs attrs = {},
                        std::string_view name = "") const;

  // These three wait for nothing, in any scope.
  StatusOr<Endpoint> Constant(Tensor value, std::string_view name = "") const;
  StatusOr<Endpoint> Placeholder(Type type, ops::PartialShape shape = {},
                                 std::string_view name = "") const;
  // Sessions share the variable that has this name on its device, so a graph may use a name once.
  StatusOr<Variable> NewVariable(const std::string& name, const Endpoint& initial,
                                 ops::PartialShape shape = {}) const;

 private:
  struct Shared {
    Graph graph;
    std::set<std::string> variables;
    std::map<std::string, std::string> initializers;  // By the node of the variable's handle.
  };

  Builder WithoutControls() const;

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  DeviceName device_;
  std::set<std::string> controls_;
};

}  // namespace headrace::graph
