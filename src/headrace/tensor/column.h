// The values of many rows, held field by field, and batches made of them without making the rows.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "headrace/tensor/element.h"
#include "headrace/tensor/pad.h"

namespace headrace {

class Column;
using ColumnPtr = std::shared_ptr<const Column>;

// One value for each of some rows. Immutable and thread-safe. Callers keep `row` in range.
class Column {
 public:
  // Every row is a nest with the kind, the keys and the class of `form`, which has no items.
  struct Fields {
    Nest form;
    std::vector<ColumnPtr> columns;
  };

  virtual ~Column() = default;
  // Tensors in it may be frozen views of the column's memory. Blobs never are.
  virtual StatusOr<Element> At(uint64_t row) const = 0;
  // The Element::ByteSize of that value.
  virtual size_t ByteSizeAt(uint64_t row) const { return At(row).value_or(Element()).ByteSize(); }
  // Set if ByteSizeAt is the same for all rows.
  virtual std::optional<size_t> fixed_byte_size() const { return std::nullopt; }

  // Not null if the rows are numbers or arrays of them, which lie along this tensor's first axis.
  virtual const Tensor* dense() const { return nullptr; }
  virtual const Fields* fields() const { return nullptr; }
};

// What a row without axes is, if its type is bool, int64 or float64. Both batch alike.
enum class Scalars { kTensors, kPlainNumbers };

// The rows along the first axis. Unless `array` is frozen, a batch of all of them takes it over.
ColumnPtr ArrayColumn(Tensor array, Scalars scalars = Scalars::kTensors);
ColumnPtr NestColumn(Column::Fields fields);
// Of a tensor or a nest of tensors that CountRows accepts. Its rows are those of SliceRow.
ColumnPtr ColumnOfArrays(const Element& arrays);

// Of one row.
ColumnPtr ColumnOfValue(Element value);

// A row of one of several columns.
struct RowPick {
  size_t part = 0;
  uint64_t row = 0;
};

// It has padding or ragged fields, or neither.
struct Stacking {
  const Padding* padding = nullptr;
  std::span<const Key> ragged;
};

// What PadAlike and StackWithRagged make of the picked rows, of which there is at least one. An
// error names no field or row: stack the rows themselves for one that does.
StatusOr<Element> StackColumns(std::span<const Column* const> parts, std::span<const RowPick> picks,
                               const Stacking& stacking, Allocator& allocator);

}  // namespace headrace
