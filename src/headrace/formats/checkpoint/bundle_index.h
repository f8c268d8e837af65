// The list of a checkpoint's tensors. docs/formats.md describes the files.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "headrace/tensor/tensor.h"

namespace headrace::bundle {

inline constexpr size_t kIndexBytesMax = size_t{256} << 20;

// A box within a tensor.
struct Slice {
  static constexpr int64_t kAll = -1;

  static Slice All(size_t rank) { return {Shape(rank, 0), Shape(rank, kAll)}; }

  // The box's shape. InvalidArgument if it does not lie within `whole`.
  StatusOr<Shape> ShapeIn(const Shape& whole) const;
  bool operator==(const Slice&) const = default;

  Shape starts;
  Shape sizes;  // kAll, with a start of 0, for a whole axis.
};

// A tensor that has either `slices`, each with an entry of its own under its SliceKey, or bytes.
struct Entry {
  int32_t type = 0;  // TensorFlow's number.
  Shape shape;
  std::vector<Slice> slices;
  int32_t shard = 0;
  int64_t offset = 0;
  int64_t size = 0;
  uint32_t checksum = 0;
};

std::string SliceKey(const std::string& name, const Slice& slice);

struct Index {
  // DataLoss if it is damaged. The entries' shapes, slices and shards are then known to be valid.
  static StatusOr<Index> Decode(std::string_view bytes);
  // InvalidArgument if it is too large to be decoded again.
  StatusOr<std::string> Encode() const;

  // A key may come again only to add slices to a tensor of the same type and shape.
  Status Add(const std::string& key, Entry entry);

  int32_t shards = 0;
  std::map<std::string, Entry> entries;
};

}  // namespace headrace::bundle
