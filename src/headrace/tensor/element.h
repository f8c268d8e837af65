// What flows through a pipeline: a sample or a batch.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "headrace/base/buffer.h"
#include "headrace/tensor/tensor.h"

namespace headrace {

class Element;
class PackedNest;

// Deeper elements are refused wherever they enter.
inline constexpr int kNestingMax = 64;

// A run of bytes that is never stacked.
struct Blob {
  enum class Kind : uint8_t {
    kBytes = 0,
    kText = 1,    // UTF-8.
    kObject = 2,  // Serialised by the host language, and opaque here.
  };

  Kind kind = Kind::kBytes;
  Buffer data;
};

// A dict's key. A number also selects an item of a tuple or a list.
using Key = std::variant<std::string, int64_t>;

// For example "['image']" or "[0]".
std::string DescribeKey(const Key& key);

struct Nest {
  enum class Kind : uint8_t { kDict = 0, kTuple = 1, kList = 2 };

  // Null if there is no such item.
  Element* Find(const Key& key);

  Kind kind = Kind::kDict;
  std::vector<Key> keys;  // Of a dict: one for each item.
  std::vector<Element> items;
  std::string host_type;  // Of a named tuple: its class, serialised by the host language.
};

// A value that still lives in the host language, so that one Python stage hands it to the next
// unchanged. It is only ever a whole element, and stays on the thread that runs those stages.
class HostValue {
 public:
  virtual ~HostValue() = default;
  // Converts to a native element. With `borrow`, large arrays are frozen views of host memory,
  // which the caller copies and drops before the host runs again.
  virtual StatusOr<Element> Materialize(Allocator& allocator, bool borrow) const = 0;
  // For the trainer, who gets a value's own class where a stage would get a plain tensor.
  virtual StatusOr<Element> MaterializeResult(Allocator& allocator) const = 0;
  // An estimate that is the same on every run.
  virtual size_t ByteSize() const = 0;
};

// Nothing, a plain number, a tensor, a blob, or a dict, tuple or list of elements.
class Element {
 public:
  using Host = std::shared_ptr<const HostValue>;
  using Packed = std::shared_ptr<const PackedNest>;
  using Value =
      std::variant<std::monostate, bool, int64_t, double, Tensor, Blob, Nest, Host, Packed>;

  Element() = default;
  template <typename T>
    requires(!std::is_same_v<std::decay_t<T>, Element> && std::is_constructible_v<Value, T>)
  explicit Element(T&& value) : value_(std::forward<T>(value)) {}

  // Null unless the element holds a T. A packed nest is also a Nest, and is unpacked for that.
  template <typename T>
  T* As() {
    if constexpr (std::is_same_v<T, Nest>) {
      if (std::holds_alternative<Packed>(value_)) Unpack();
    }
    return std::get_if<T>(&value_);
  }
  template <typename T>
  const T* As() const {
    if constexpr (std::is_same_v<T, Nest>) {
      if (std::holds_alternative<Packed>(value_)) return &Unpacked();
    }
    return std::get_if<T>(&value_);
  }
  const Value& value() const { return value_; }

  // Replaces a host value with its native form; see HostValue::Materialize.
  Status Materialize(Allocator& allocator, bool borrow = false);
  // The payload plus a fixed amount for each node.
  size_t ByteSize() const;
  // For error messages, for example "a dict with keys ['image'], ['label']".
  std::string Describe() const;

 private:
  void Unpack();
  const Nest& Unpacked() const;

  Value value_;
};

// Builds a visitor for Element::value() from lambdas.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace headrace
