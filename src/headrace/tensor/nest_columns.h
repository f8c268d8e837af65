// Finds one field in every row of a batch.
#pragma once

#include <span>
#include <vector>

#include "headrace/tensor/element.h"

namespace headrace {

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
