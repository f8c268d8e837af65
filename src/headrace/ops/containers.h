// Values that hold other values.
#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "headrace/ops/kernel.h"

namespace headrace::ops {

// An array that never changes. A changed version shares all but a logarithmic part with it, so a
// loop that grows one stays fast even while other nodes hold older versions.
class SharedArray {
 public:
  using Visitor = absl::FunctionRef<Status(int64_t index, const Value&)>;

  // Dead where nothing has been put.
  Value At(int64_t index) const;
  // A dead value empties the place. Errors are those of CheckStorable, and for too many values.
  StatusOr<SharedArray> With(const Device& device, int64_t index, Value value) const;
  // Visits the places that hold something, in no particular order, until one fails.
  Status ForEach(Visitor visit) const { return Visit(root_.get(), 0, 1, visit); }

  // How deeply containers nest in it.
  int depth() const { return depth_; }
  // How many values it holds, counting those in its containers.
  size_t weight() const { return weight_; }

 private:
  struct Node;
  using Link = std::shared_ptr<const Node>;

  static Link Put(const Node* node, int64_t index, Value value);
  static Status Visit(const Node* node, int64_t index, int64_t scale, Visitor visit);

  Link root_;
  int depth_ = 0;
  size_t weight_ = 0;
};

// A list of tensors, or an optional tuple. It never changes once it is in a Value.
struct Container final : Object {
  enum class Kind { kList, kOptional, kNothing };

  explicit Container(Kind of_kind) : kind(of_kind) {}
  static Container ListOf(Type item_type, int64_t size);

  Type type() const override { return Type::kVariant; }

  Kind kind;
  SharedArray items;
  int64_t size = 0;
  // These are for a list.
  int64_t size_max = -1;  // Negative: there is none.
  Type item_type = Type::kFloat32;
  PartialShape item_shape;
};

Value ValueOf(Container container);

// Allows tensors, variables' handles and containers, so that nothing can come to hold itself.
Status CheckStorable(const Value& value);

// These take tensors or containers.
StatusOr<Value> ZerosFor(const Device& device, const Value& value);
// It may write over an argument that nobody else holds.
StatusOr<Value> AddValues(const Device& device, Value x, Value y);

}  // namespace headrace::ops
