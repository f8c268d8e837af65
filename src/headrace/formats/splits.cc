#include "headrace/formats/splits.h"

#include <algorithm>
#include <numeric>

#include "headrace/formats/record_file.h"

namespace headrace {
namespace {

constexpr uint64_t kSplitBytesMin = 16 << 20;
constexpr uint64_t kSplitsWanted = 256;
// By default a file is cut only if it is more than 1/16 of the data, or 1/4 if that takes a scan.
constexpr uint64_t kShareDivisor = 16;
constexpr uint64_t kShareDivisorWithScan = 4;

}  // namespace

StatusOr<std::vector<FileSplit>> CutFiles(const v1::Format& format, std::span<const File> files,
                                          const CutOptions& options) {
  HR_ASSIGN_OR_RETURN(const FormatKind* kind, FindFormat(format));
  uint64_t total = 0;
  for (const File& file : files) total += file.info().size.value_or(0);
  const uint64_t spacing =
      options.split_bytes.value_or(std::max(kSplitBytesMin, total / kSplitsWanted));
  const uint64_t divisor =
      kind->cutting == Cutting::kAnywhere ? kShareDivisor : kShareDivisorWithScan;
  const uint64_t whole_bytes_max =
      options.split_bytes.value_or(std::max(2 * spacing, total / divisor));

  // One program has mostly made all the files, so the first tells of the rest before any sample.
  if (kind->may_be_unsound && !files.empty()) {
    if (const auto first = RecordFile::Open(format, files[0]); first.ok()) {
      const auto poll = [&] { options.poll(0, (*first)->file_offset()); };
      HR_RETURN_IF_ERROR((*first)->CheckSoundness(poll));
    }
  }

  std::vector<FileSplit> splits;
  for (size_t i = 0; i < files.size(); ++i) {
    const uint64_t size = files[i].info().size.value_or(kFileEnd);
    splits.push_back({i, size});
    if (spacing == 0 || size == kFileEnd || size <= whole_bytes_max) continue;
    HR_ASSIGN_OR_RETURN(const auto records, RecordFile::Open(format, files[i]));
    const auto poll = [&] { options.poll(i, records->file_offset()); };
    HR_ASSIGN_OR_RETURN(const std::vector<Cut> cuts, records->FindCuts(spacing, poll));
    for (const Cut& cut : cuts) splits.push_back({i, size, cut});
  }
  return splits;
}

std::vector<double> SizesOf(std::span<const FileSplit> splits) {
  std::vector<double> sizes;
  for (size_t i = 0; i < splits.size(); ++i) {
    if (splits[i].size == kFileEnd) return {};
    const uint64_t bytes = std::min(EndOf(splits, i), splits[i].size) - splits[i].from.offset;
    sizes.push_back(static_cast<double>(bytes));
  }
  return sizes;
}

uint64_t TotalBytes(std::span<const FileSplit> splits) {
  const std::vector<double> sizes = SizesOf(splits);
  return static_cast<uint64_t>(std::accumulate(sizes.begin(), sizes.end(), 0.0));
}

double Unevenness(std::span<const FileSplit> splits) {
  const uint64_t total = TotalBytes(splits);
  if (total == 0) return 0;
  return std::ranges::max(SizesOf(splits)) * static_cast<double>(splits.size()) /
         static_cast<double>(total);
}

uint64_t EndOf(std::span<const FileSplit> splits, size_t split) {
  const bool is_last = split + 1 == splits.size() || splits[split + 1].file != splits[split].file;
  return is_last ? kFileEnd : splits[split + 1].from.offset;
}

Tensor ToTensor(std::span<const FileSplit> splits) {
  const std::string_view bytes(reinterpret_cast<const char*>(splits.data()), splits.size_bytes());
  return {DType::kInt64, {std::ssize(splits), 4}, Buffer::CopyOf(bytes)};
}

std::vector<FileSplit> ToFileSplits(const Tensor& table) {
  std::vector<FileSplit> splits(table.data().size() / sizeof(FileSplit));
  table.data().view().copy(reinterpret_cast<char*>(splits.data()),
                           splits.size() * sizeof(FileSplit));
  return splits;
}

}  // namespace headrace
