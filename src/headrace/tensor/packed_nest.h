// A compact list or dict: an item takes a few bytes, where an Element takes over a hundred. Parsers
// use it for a record with many small values, which then takes little more memory than its text.
//
// Element::As<Nest>() unpacks it, so code that knows only Nest still works, with more memory.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "headrace/tensor/element.h"

namespace headrace {

// A parser packs a record that has more values than this.
inline constexpr size_t kUnpackedValuesMax = 1 << 14;

// Immutable and thread-safe.
class PackedNest {
 public:
  // Use NestPacker or Parse.
  PackedNest(Nest::Kind kind, size_t size, size_t byte_size, Buffer items)
      : kind_(kind), size_(size), byte_size_(byte_size), items_(std::move(items)) {}

  // Rebuilds one from its kind() and items(). None if they are malformed or nested too deeply.
  static std::optional<Element> Parse(Nest::Kind kind, Buffer items, int depth_max);

  Nest::Kind kind() const { return kind_; }
  size_t size() const { return size_; }
  const Buffer& items() const { return items_; }
  // The size of the unpacked form. It decides where shuffle windows end, so states depend on it.
  size_t ByteSize() const { return byte_size_; }

  // The key is empty in a list. An item that is a nest comes packed.
  void ForEach(absl::FunctionRef<void(std::string_view key, Element&& item)> visit) const;
  // Of a list that has only ints or only floats, and is not empty. It is far quicker than ForEach.
  std::optional<Tensor> ToArray() const;
  Nest Unpack() const;
  // As Unpack, but kept for as long as this lasts.
  const Nest& Unpacked() const;

 private:
  Nest::Kind kind_;
  size_t size_;
  size_t byte_size_;
  Buffer items_;
  mutable std::once_flag unpack_once_;
  mutable std::unique_ptr<const Nest> unpacked_;
};

// Items are None, plain numbers, blobs, tensors of numbers and packed nests. Others are a bug.
class NestPacker {
 public:
  explicit NestPacker(Nest::Kind kind) : kind_(kind) {}

  void Add(const Element& item);
  // The same, but quicker.
  void Add(int64_t item);
  void Add(double item);
  // For a dict. Each key comes once.
  void Add(std::string_view key, const Element& item);
  Element Finish() &&;

 private:
  Nest::Kind kind_;
  size_t size_ = 0;
  size_t node_bytes_ = Element().ByteSize();
  size_t byte_size_ = node_bytes_;
  std::string items_;
};

// Of a list in either form. None for all else.
std::optional<size_t> ListLength(const Element& element);

// Calls `visit` with each item of a list in either form, which it does not unpack.
template <typename Visit>
void ForEachItem(const Element& list, Visit visit) {
  if (const auto* packed = list.As<Element::Packed>()) {
    return (*packed)->ForEach([&](std::string_view, const Element& item) { visit(item); });
  }
  for (const Element& item : list.As<Nest>()->items) visit(item);
}

}  // namespace headrace
