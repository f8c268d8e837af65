// Stacks rows into a batch, and slices a batch into rows.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "headrace/tensor/element.h"

namespace headrace {

// Fails if a batch would have more bytes than a transport carries, or than the host has left.
Status CheckBatchBytes(uint64_t rows, uint64_t row_bytes);

// The float that equals `integer`. If there is none, a DataError.
StatusOr<double> ExactFloat(int64_t integer);

// The default collation of one or more native rows of the same structure. Numbers and tensors gain
// a first axis; blobs and Nones become lists. Tensors that already lie side by side in one buffer
// are not copied. A mismatch is a DataError that names the field and, by `describe_row`, the rows.
StatusOr<Element> Stack(std::span<Element* const> rows, Allocator& allocator,
                        const std::function<std::string(size_t)>& describe_row);

// Some rows of what Stack has made. They share its memory.
Element SliceBatch(const Element& batch, size_t first, size_t count);

// The common length of the first axis of a nest of tensors.
StatusOr<int64_t> CountRows(const Element& columns);

// One row of a nest that CountRows accepts, as frozen views. A single string becomes a blob.
Element SliceRow(const Element& columns, int64_t index);

// The key that finds item number `place`.
inline Key KeyAt(const Nest& nest, size_t place) {
  return nest.keys.empty() ? Key(static_cast<int64_t>(place)) : nest.keys[place];
}

// Each row's item with that key, up to the first row that has none. It is looked for at `place`
// first: dicts mostly share their order, and searching for every key takes quadratic time.
inline std::vector<Element*> ColumnOf(std::span<Element* const> rows, const Key& key,
                                      size_t place) {
  std::vector<Element*> column;
  column.reserve(rows.size());
  for (Element* row : rows) {
    Nest* nest = row->As<Nest>();
    if (!nest) break;
    const bool in_place = place < nest->keys.size() && nest->keys[place] == key;
    Element* item = in_place ? &nest->items[place] : nest->Find(key);
    if (!item) break;
    column.push_back(item);
  }
  return column;
}

}  // namespace headrace
