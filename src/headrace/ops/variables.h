// State that outlives a step.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "headrace/ops/value.h"

namespace headrace::ops {

// A value that has been read never changes: an update writes in place only if nobody else holds
// the tensor's memory, and otherwise to a copy.
struct Variable {
  std::mutex mutex;
  std::optional<Tensor> tensor;  // None until it is initialised. Guarded by mutex.
};

// The errors that all uses of a variable share.
Status Uninitialized(const std::string& name);
Status CheckHeldType(const std::string& name, const Tensor& held, Type wanted);

// Names a variable. It is looked up at each use, so a handle does not outlast a reset.
struct Handle final : Object {
  Type type() const override { return Type::kResource; }

  std::string device;
  std::string container;
  std::string name;
  std::string wire;  // As it was received, if it was: other systems keep more in a handle.
};

// The output of an old-style variable. An op that does not take a `ref` gets its value instead.
struct Reference final : Object {
  Type type() const override { return item_type; }
  // FailedPrecondition if it is not initialised. InvalidArgument if another node gave it another
  // type.
  StatusOr<Tensor> Read() const;

  std::shared_ptr<Variable> variable;
  Type item_type = Type::kFloat32;
  std::string name;
  std::optional<Shape> shape;  // As declared, for the first assignment to match. -1 is any size.
};

// A device's variables, in named containers. Thread-safe.
class Variables {
 public:
  explicit Variables(std::string default_container)
      : default_container_(std::move(default_container)) {}

  // For a node whose `container` attr is empty.
  const std::string& default_container() const { return default_container_; }

  // Null if there is none.
  std::shared_ptr<Variable> Find(const std::string& container, const std::string& name);
  std::shared_ptr<Variable> FindOrAdd(const std::string& container, const std::string& name);
  // False if there is none.
  bool Remove(const std::string& container, const std::string& name);
  // No `containers` means the default one.
  void Clear(const std::vector<std::string>& containers);

 private:
  using Container = std::map<std::string, std::shared_ptr<Variable>>;

  const std::string default_container_;
  std::mutex mutex_;
  std::map<std::string, Container> containers_;  // Guarded by mutex_.
};

}  // namespace headrace::ops
