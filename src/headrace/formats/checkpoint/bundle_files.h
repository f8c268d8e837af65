// A checkpoint's files: their names, and how they are replaced and opened as one.
//
// The name of a data file has the number of shards, which the index gives. So the files of a new
// checkpoint never need the names that the present index stands for, and the rename of the index
// alone switches from one whole checkpoint to the other, for TensorFlow's readers too.
#pragma once

#include <span>
#include <string>

#include "headrace/formats/checkpoint/bundle_index.h"
#include "headrace/io/data_root.h"
#include "headrace/io/regular_file.h"

namespace headrace::bundle {

StatusOr<std::string> IndexPath(const DataRoot& root, const std::string& prefix);
StatusOr<std::string> DataPath(const DataRoot& root, const std::string& prefix, int shard,
                               int shards);

StatusOr<Index> ReadIndex(const RegularFile& file);

// Makes `index` and the files at `data`, which are synced and in the order of its shards, the
// checkpoint at `prefix`. Those files are moved. Any earlier checkpoint is whole until then.
Status Install(const DataRoot& root, const std::string& prefix, Index index,
               std::span<const std::string> data);

}  // namespace headrace::bundle
