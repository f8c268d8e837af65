#include "headrace/pipeline/range_reader.h"

#include <algorithm>

#include "headrace/base/blocking_read.h"
#include "headrace/io/decompress.h"
#include "headrace/io/url.h"
#include "headrace/pipeline/sample.h"

namespace headrace {
namespace {

// Sorts the pieces, and gives the fewest ranges that have just their bytes.
std::vector<ByteRange> MergePieces(std::span<RangeReader::Piece> pieces) {
  std::ranges::sort(pieces, {}, &RangeReader::Piece::offset);
  std::vector<ByteRange> ranges;
  for (const auto& [file, offset, to] : pieces) {
    if (ranges.empty() || offset > ranges.back().end) ranges.push_back({offset, offset});
    ranges.back().end = std::max(ranges.back().end, offset + to.size());
  }
  return ranges;
}

}  // namespace

Status RangeReader::Unpack(std::vector<uint64_t> packed_sizes, std::shared_ptr<DiskCache> cache) {
  std::vector<FileInfo> packed;
  for (size_t i = 0; i < files_.size(); ++i) {
    if (packed_sizes[i] > 0) packed.push_back(files_[i]);
  }
  HR_RETURN_IF_ERROR(CheckRoomToUnpack(*cache, packed));
  packed_sizes_ = std::move(packed_sizes);
  // Each file's known size bounds what it may unpack to.
  unpacked_.emplace(std::move(cache), "",
                    [](ByteReader& bytes) { return Decompress(bytes, kFileEnd); });
  return {};
}

StatusOr<File> RangeReader::Open(size_t number, const std::stop_token& stop) const {
  const FileInfo& info = files_[number];
  if (!unpacked_ || packed_sizes_[number] == 0)
    return listed_.Open(number, info.path, info.size, stop);
  HR_ASSIGN_OR_RETURN(const File packed,
                      listed_.Open(number, info.path, packed_sizes_[number], stop));
  return unpacked_->Open(packed, info.size);
}

Status RangeReader::Read(std::vector<Piece> pieces, const std::stop_token& stop) const {
  std::erase_if(pieces, [](const Piece& piece) { return piece.to.empty(); });
  for (const auto& [file, offset, to] : pieces) {
    if (const uint64_t size = *files_[file].size; offset > size || to.size() > size - offset) {
      return DataError(RedactUrl(files_[file].path), ": it has ", size, " bytes, so not ",
                       to.size(), " at byte ", offset);
    }
  }
  std::ranges::stable_sort(pieces, {}, &Piece::file);
  std::vector<File::Ranges> requests;
  std::vector<std::span<const Piece>> requested;
  MappingGuard::Arm();
  for (std::span rest(pieces); !rest.empty();) {
    const size_t number = rest[0].file;
    const std::span own(rest.begin(), std::ranges::upper_bound(rest, number, {}, &Piece::file));
    rest = rest.subspan(own.size());
    HR_ASSIGN_OR_RETURN(File file, Open(number, stop));
    HR_RETURN_IF_ERROR(file.CheckCancelled());
    if (file.is_local()) {
      if (const Status status = Copy(own); !status.ok()) return AsWorkerFault(status);
    } else {
      requests.push_back({std::move(file), MergePieces(own)});
      requested.emplace_back(own);
    }
  }
  HR_ASSIGN_OR_RETURN(const std::vector<Buffer> fetched, File::ReadMany(requests));
  auto buffer = fetched.begin();
  for (size_t i = 0; i < requests.size(); ++i) {
    auto piece = requested[i].begin();
    for (const auto [start, end] : requests[i].ranges) {
      const std::string_view bytes = (buffer++)->view();
      if (bytes.size() != end - start) {
        return AsWorkerFault(DataError(RedactUrl(requests[i].file.info().path),
                                       ": it has become shorter since it was listed"));
      }
      for (; piece != requested[i].end() && piece->offset < end; ++piece) {
        CopyBytes(bytes.substr(piece->offset - start, piece->to.size()), piece->to.data());
      }
    }
  }
  return {};
}

Status RangeReader::Copy(std::span<const Piece> pieces) const {
  const FileInfo& info = files_[pieces[0].file];
  const BlockingRead blocking(info.path);
  HR_ASSIGN_OR_RETURN(const auto mapping, mappings_.Get(pieces[0].file, info));
  for (const auto& [file, offset, to] : pieces) {
    CopyBytes(mapping->view().substr(offset, to.size()), to.data());
  }
  return mapping->Check();
}

}  // namespace headrace
