// What the graph's tests build their functions from. All values are 64-bit integer scalars.
#pragma once

#include <cstring>

#include "headrace/graph/executable.h"
#include "headrace/ops/variables.h"
#include "headrace/tensor/varint.h"

namespace headrace::graph {

inline Tensor Scalar(int64_t number) {
  return {DType::kInt64, {}, Buffer::CopyOf(RawBytes(number))};
}

inline int64_t NumberIn(const Value& value) {
  int64_t number = 0;
  std::memcpy(&number, value.tensor().data().data(), sizeof number);
  return number;
}

inline std::shared_ptr<DeviceContext> ContextOf(std::string device, ThreadPool* pool = nullptr) {
  return std::make_shared<DeviceContext>(ops::Device{.name = std::move(device), .pool = pool},
                                         std::make_shared<ops::Variables>("test"));
}

class FunctionWriter {
 public:
  FunctionWriter(std::string name, const std::vector<std::string>& inputs) {
    function_.name = std::move(name);
    for (const std::string& input : inputs) function_.inputs.push_back({input, Type::kInt64});
  }

  Endpoint Add(std::string op, std::vector<Endpoint> inputs, Attrs attrs = {}) {
    attrs.try_emplace("T", Attr::Of(Type::kInt64));
    const std::string name = absl::StrCat("n", function_.nodes.size());
    function_.nodes.push_back(
        {name, std::move(op), device, std::move(inputs), {}, std::move(attrs)});
    return {name};
  }

  Endpoint Constant(int64_t number) {
    return Add("Const", {},
               {{"dtype", Attr::Of(Type::kInt64)}, {"value", Attr::Of(Scalar(number))}});
  }

  // The branches take one value and give one. `test` is true unless it is zero.
  Endpoint If(const Endpoint& test, const Endpoint& value, const std::string& then,
              const std::string& otherwise) {
    return Add("If", {test, value},
               {{"Tcond", Attr::Of(Type::kInt64)},
                {"Tin", Types(1)},
                {"Tout", Types(1)},
                {"then_branch", Named(then)},
                {"else_branch", Named(otherwise)}});
  }

  // Gives the first of the values.
  Endpoint While(const std::vector<Endpoint>& values, const std::string& test,
                 const std::string& body, int parallel = 10) {
    return Add("While", values,
               {{"T", Types(values.size())},
                {"cond", Named(test)},
                {"body", Named(body)},
                {"parallel_iterations", Attr::Int(parallel)}});
  }

  // Adds the function, and gives its name.
  std::string Return(std::vector<Endpoint> results, Library& library) {
    for (size_t i = 0; i < results.size(); ++i)
      function_.outputs.push_back({absl::StrCat("out", i), Type::kInt64});
    function_.results = std::move(results);
    library[function_.name] = std::make_shared<Function>(function_);
    return function_.name;
  }

  std::string device;  // Of the nodes to come.

 private:
  static Attr Types(size_t count) {
    return {.kind = Attr::Kind::kType,
            .is_list = true,
            .ints = std::vector(count, static_cast<int64_t>(Type::kInt64))};
  }
  static Attr Named(const std::string& function) {
    return {.kind = Attr::Kind::kFunction, .strings = {function}};
  }

  Function function_;
};

// Adds a function that calls `name`, from one value to one, 2^levels times in a row.
inline std::string CallOften(std::string name, int levels, Library& library) {
  for (; levels > 0; --levels) {
    FunctionWriter twice(name + "2", {"x"});
    name = twice.Return({twice.Add(name, {twice.Add(name, {{"x"}})})}, library);
  }
  return name;
}

}  // namespace headrace::graph
