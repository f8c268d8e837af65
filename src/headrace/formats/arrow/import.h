// Columns that read the memory of another library's Arrow arrays, through the C data interface.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "headrace/tensor/column.h"

namespace headrace::arrow {

// The layout of the interface's ArrowArray.
struct CArray {
  int64_t length;
  int64_t null_count;
  int64_t offset;
  int64_t buffer_count;
  int64_t child_count;
  const void** buffers;
  CArray** children;
  CArray* dictionary;
  void (*release)(CArray*);
  void* private_data;
};

// How an array is stored, and which values it gives. A null gives None.
struct Type {
  enum class Kind {
    kNull,
    kNumbers,       // Of `dtype`.
    kStrings,       // With offsets of `size` bytes. Here and below, `dtype` is kText or kBytes.
    kStringViews,   //
    kFixedStrings,  // Of `size` bytes.
    kList,          // With offsets of `size` bytes. An array, if it has just numbers or arrays.
    kFixedList,     // Of `size` items. The same; a `shape` replaces the first axis of that array.
    kDict,          // A struct, with a name for each child.
    kTuple,         // A struct, as in the entries of a map.
    kDictionary,    // Its indices are of `dtype`, and its child is the type of its values.
  };

  Kind kind = Kind::kNull;
  DType dtype = DType::kBytes;
  int64_t size = 0;
  std::vector<int64_t> shape;
  std::vector<std::string> names;
  std::vector<Type> children;
};

struct ImportOptions {
  std::shared_ptr<void> owner;  // Keeps the array's memory alive.
  // Whether to turn bits into bools at once, which pays if most rows will be read.
  bool expands_bits = false;
};

// The array must have passed Arrow's quick validation, which shows that its buffers are large
// enough for its length and its last offset. All else is checked as it is read, even if the memory
// has changed meanwhile: offsets, a dictionary's indices, and that text is UTF-8.
StatusOr<ColumnPtr> ImportColumn(const Type& type, const CArray& array,
                                 const ImportOptions& options);

}  // namespace headrace::arrow
