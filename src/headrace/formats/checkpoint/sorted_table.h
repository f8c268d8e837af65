// A small map in LevelDB's table format.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "headrace/base/status.h"

namespace headrace {

using SortedTable = std::map<std::string, std::string>;

// It is not compressed.
std::string EncodeTable(const SortedTable& table);

// DataLoss if it is damaged, or if its keys and values come to more than `bytes_max`.
StatusOr<SortedTable> DecodeTable(std::string_view bytes, size_t bytes_max);

}  // namespace headrace
