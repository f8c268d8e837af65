// Cuts files into splits, for Python and C++ alike. Loader states refer to splits by number, so the
// rule is part of their format.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "headrace/formats/record_reader.h"

namespace headrace {

// A row of the table in v1::Source::Files. It ends where the next split of its file starts.
struct FileSplit {
  uint64_t file = 0;
  uint64_t size = 0;  // The file's, or kFileEnd if that is not known.
  Cut from;
};

struct CutOptions {
  // How far apart cuts are. Zero: files stay whole. Absent: as the sizes of the files suggest.
  std::optional<uint64_t> split_bytes;
  // Called during a scan, with the file's number and the bytes read so far. It may throw.
  std::function<void(size_t file, uint64_t offset)> poll = [](size_t, uint64_t) {};
};

// At least one split for each file, in order. `format` has passed CheckFormat.
StatusOr<std::vector<FileSplit>> CutFiles(const v1::Format& format, std::span<const File> files,
                                          const CutOptions& options);

// The bytes of each split. None if a size is not known.
std::vector<double> SizesOf(std::span<const FileSplit> splits);
// The bytes of all. Zero if a size is not known.
uint64_t TotalBytes(std::span<const FileSplit> splits);
// The largest split's size over the mean. Zero if a size is not known.
double Unevenness(std::span<const FileSplit> splits);

// Where split number `split` ends: at the start of the next, or at kFileEnd.
uint64_t EndOf(std::span<const FileSplit> splits, size_t split);

// Between splits and the int64[splits, 4] constant that holds them.
Tensor ToTensor(std::span<const FileSplit> splits);
std::vector<FileSplit> ToFileSplits(const Tensor& table);

}  // namespace headrace
