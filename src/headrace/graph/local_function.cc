#include "headrace/graph/local_function.h"

#include <algorithm>
#include <future>

#include "headrace/graph/executor.h"
#include "headrace/graph/prune.h"

namespace headrace::graph {
namespace {

// The function, and all that it may call. A graph copies its library, which may be far larger.
Library CalledFrom(const Library& library, const std::string& name) {
  Library called;
  for (std::vector<const std::string*> open = {&name}; !open.empty();) {
    const auto found = library.find(*open.back());
    open.pop_back();
    if (found == library.end() || !called.insert(*found).second) continue;
    for (const Node& node : found->second->nodes) {
      open.push_back(&node.op);
      for (const auto& [key, attr] : node.attrs) {
        for (const std::string& text : attr.strings) open.push_back(&text);
      }
    }
  }
  return called;
}

}  // namespace

StatusOr<LocalFunction> LocalFunction::Make(const Library& library, const std::string& name,
                                            std::shared_ptr<DeviceContext> device_context) {
  const auto found = library.find(name);
  if (found == library.end())
    return Error(StatusCode::kNotFound, "there is no function ", Quoted(name));
  LocalFunction made;
  made.function_ = found->second;
  Graph graph(CalledFrom(library, name));
  Node call{.name = "call", .op = name};
  Signature signature{.targets = {call.name}};
  for (const ops::Arg& input : made.function_->inputs) {
    const std::string& arg = signature.feeds.emplace_back("arg_" + input.name);
    HR_RETURN_IF_ERROR(
        graph.Add({.name = arg, .op = "Placeholder", .attrs = {{"dtype", Attr::Of(*input.type)}}}));
    call.inputs.push_back({arg});
  }
  for (size_t i = 0; i < made.function_->outputs.size(); ++i)
    signature.fetches.push_back(absl::StrCat("call:", i));
  HR_RETURN_IF_ERROR(graph.Add(std::move(call)));
  HR_ASSIGN_OR_RETURN(const Graph body, Prune(graph, signature));
  HR_ASSIGN_OR_RETURN(made.executable_, Executable::Compile(body, std::move(device_context)));
  return made;
}

StatusOr<std::vector<Value>> LocalFunction::Call(std::vector<Value> args,
                                                 const Cancellation& cancellation) const {
  const std::vector<ops::Arg>& inputs = function_->inputs;
  const auto refuse = [&](const auto&... why) {
    return InvalidArgument("the function ", Quoted(function_->name), why...);
  };
  if (args.size() != inputs.size())
    return refuse(" takes ", inputs.size(), " inputs, not ", args.size());
  for (size_t i = 0; i < args.size(); ++i) {
    if (!args[i].dead() && args[i].type() == inputs[i].type) continue;
    return refuse(" needs a value of type ", TypeName(*inputs[i].type), " for ",
                  Quoted(inputs[i].name));
  }
  RunArgs step{.args = std::move(args), .result_count = function_->outputs.size()};
  const auto guard = cancellation.OnCancel(
      [rendezvous = step.rendezvous](const Status& reason) { rendezvous->Abort(reason); });
  const auto promise = std::make_shared<std::promise<StatusOr<RunResult>>>();
  Execute(executable_, std::move(step),
          [promise](StatusOr<RunResult> outcome) { promise->set_value(std::move(outcome)); });
  HR_ASSIGN_OR_RETURN(RunResult outcome, promise->get_future().get());
  if (std::ranges::any_of(outcome.results, &Value::dead))
    return refuse(" returns a value from a branch that was not taken");
  return std::move(outcome.results);
}

}  // namespace headrace::graph
