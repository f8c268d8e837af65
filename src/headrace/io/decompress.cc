#include "headrace/io/decompress.h"

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "headrace/io/codecs.h"
#include "headrace/io/zip_stream.h"

namespace headrace {
namespace {

using namespace std::string_view_literals;

constexpr size_t kChunkBytes = 120 << 10;  // Below the size for which malloc maps fresh pages.
constexpr size_t kTrialBytes = 1 << 10;

class DecodedStream final : public ByteStream {
 public:
  DecodedStream(std::unique_ptr<Codec> codec, std::unique_ptr<ByteStream> input)
      : codec_(std::move(codec)), input_(std::move(input)) {}

  // Bytes that were decoded before an error are returned first.
  StatusOr<Buffer> Next() override {
    HR_RETURN_IF_ERROR(fault_);
    const Buffer chunk = Buffer::Allocate(kChunkBytes);
    std::span<char> room(chunk.data(), chunk.size());
    fault_ = Fill(room);
    const size_t size = chunk.size() - room.size();
    if (size == 0) HR_RETURN_IF_ERROR(fault_);
    return chunk.Slice(0, size);
  }

 private:
  // Leaves room only at the end.
  Status Fill(std::span<char>& room) {
    while (!room.empty()) {
      if (between_members_) {
        held_.remove_prefix(std::min(held_.find_first_not_of('\0'), held_.size()));
      }
      if (!between_members_ || !held_.empty()) {
        const size_t before = held_.size() + room.size();
        const StatusOr<bool> finished = codec_->Decode(held_, room);
        if (absl::IsResourceExhausted(finished.status())) return finished.status();
        if (!finished.ok()) {
          return WithContext(finished.status(),
                             absl::StrCat("the ", codec_->name(), " data is damaged"));
        }
        between_members_ = *finished;
        if (*finished || held_.size() + room.size() < before) continue;
      }
      HR_ASSIGN_OR_RETURN(const bool more, ReadMore());
      if (more) continue;
      if (between_members_) break;
      return DataError("the ", codec_->name(), " data is truncated");
    }
    return {};
  }

  StatusOr<bool> ReadMore() {
    if (!input_) return false;
    HR_ASSIGN_OR_RETURN(Buffer chunk, input_->Next());
    if (chunk.size() == 0) {
      input_ = nullptr;
      return false;
    }
    buffer_ = held_.empty() ? std::move(chunk) : Buffer::Adopt(std::string(held_) += chunk.view());
    held_ = buffer_.view();
    return true;
  }

  std::unique_ptr<Codec> codec_;
  std::unique_ptr<ByteStream> input_;  // Null once it has ended.
  Buffer buffer_;
  std::string_view held_;  // In buffer_.
  bool between_members_ = false;
  Status fault_;
};

// Gives the bytes up to the limit, and fails if there are more.
class LimitedStream final : public ByteStream {
 public:
  LimitedStream(std::unique_ptr<ByteStream> input, uint64_t bytes_max)
      : input_(std::move(input)), bytes_max_(bytes_max) {}

  StatusOr<Buffer> Next() override {
    if (decoded_ <= bytes_max_) {
      HR_ASSIGN_OR_RETURN(const Buffer chunk, input_->Next());
      const uint64_t room = bytes_max_ - decoded_;
      decoded_ += chunk.size();
      if (room > 0 || chunk.size() == 0) return chunk.Slice(0, std::min(chunk.size(), room));
    }
    return DataError("it decompresses to more than ", bytes_max_,
                     " bytes; raise max_decompressed_bytes= if that is right");
  }

 private:
  std::unique_ptr<ByteStream> input_;
  uint64_t bytes_max_;
  uint64_t decoded_ = 0;
};

bool IsGzip(std::string_view start) { return start.starts_with("\x1f\x8b"); }

// zlib's header is two bytes that also start ordinary text, such as "x^", "HK" and "80".
bool IsZlib(std::string_view start) {
  if (start.size() < 2) return false;
  const unsigned header = static_cast<uint8_t>(start[0]) << 8 | static_cast<uint8_t>(start[1]);
  if ((header & 0x8f20) != 0x0800 || header % 31 != 0) return false;
  if (header == 0x789c) return true;  // The usual one, which starts no text.

  const bool binary = std::ranges::any_of(
      start, [](uint8_t byte) { return byte < '\t' || (byte > '\r' && byte < ' '); });
  if (binary && start[0] == 'x' && start[1] != '^') return true;  // Even if it is damaged.
  const auto inflater = MakeZlibCodec();
  const Buffer scratch = Buffer::Allocate(kChunkBytes);
  std::span<char> room(scratch.data(), scratch.size());
  const StatusOr<bool> finished = inflater->Decode(start, room);
  // A few bytes of text can look like the start of a zlib stream.
  return finished.ok() && (*finished || binary);
}

bool IsZstd(std::string_view start) {
  const bool skippable = start.size() >= 4 &&
                         (start[0] & 0xf0) == 0x50 &&  // pzstd starts its files with such a frame.
                         start.substr(1, 3) == "\x2a\x4d\x18";
  return skippable || start.starts_with("\x28\xb5\x2f\xfd");
}

bool IsXz(std::string_view start) { return start.starts_with("\xfd\x37zXZ\0"sv); }

// After the block size comes the mark of a block, or that of the end.
bool IsBzip2(std::string_view start) {
  return start.size() >= 10 && start.starts_with("BZh") &&
         (start.substr(4, 6) == "1AY&SY" || start.substr(4, 6) == "\x17rE8P\x90");
}

// The second is an empty archive.
bool IsZip(std::string_view start) {
  return start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06");
}

// Null if the content is of no such kind.
std::unique_ptr<Codec> CodecFor(std::string_view start) {
  if (IsGzip(start)) return MakeGzipCodec();
  if (IsZstd(start)) return MakeZstdCodec();
  if (IsXz(start)) return MakeXzCodec();
  if (IsBzip2(start)) return MakeBzip2Codec();
  return IsZlib(start) ? MakeZlibCodec() : nullptr;
}

Status RefuseOthers(std::string_view start) {
  if (start.starts_with("\x04\x22\x4d\x18")) {
    return DataError("it is compressed with lz4, which is not supported; unpack it, or use zstd");
  }
  if (start.starts_with("PAR1\x15")) return DataError("it is a Parquet file; use parquet()");
  return {};
}

// A failed download leaves too few bytes to sniff, so the file's name decides.
bool IsStub(std::string_view path, std::string_view start) {
  const std::string name = absl::AsciiStrToLower(Piece(path.substr(0, path.rfind('?'))));
  const auto is_named = [&](const char* ending) { return name.ends_with(ending); };
  const auto is_cut = [&](std::string_view mark) { return mark.starts_with(start); };
  const bool is_cut_bzip2 = start.starts_with("BZh") && start.size() < 10;
  return (is_cut_bzip2 || std::ranges::any_of(std::array{"\x1f\x8b", "\x28\xb5\x2f", "x",
                                                         "\xfd\x37zXZ", "BZ", "PK\x03"},
                                              is_cut)) &&
         std::ranges::any_of(
             std::array{".gz", ".gzip", ".zst", ".zstd", ".zlib", ".z", ".xz", ".bz2", ".zip"},
             is_named);
}

}  // namespace

bool IsCompressed(std::string_view start) { return IsZip(start) || CodecFor(start) != nullptr; }

Status Decompress(ByteReader& bytes, uint64_t bytes_max) {
  HR_ASSIGN_OR_RETURN(std::string_view start, bytes.Peek(kTrialBytes));
  start = start.substr(0, kTrialBytes);  // The answer must not depend on how much was read.
  if (IsStub(bytes.file().path, start)) {
    return DataError("it is truncated: it has ", start.size(), " bytes, and no compressed data");
  }
  std::unique_ptr<Codec> codec = CodecFor(start);
  if (!codec && !IsZip(start)) return RefuseOthers(start);
  return bytes.AddFilter(
      [&](std::unique_ptr<ByteStream> input) -> StatusOr<std::unique_ptr<ByteStream>> {
        if (codec) {
          input = std::make_unique<DecodedStream>(std::move(codec), std::move(input));
        } else {
          HR_ASSIGN_OR_RETURN(input, OpenZipStream(bytes.source()));
        }
        return std::make_unique<LimitedStream>(std::move(input), bytes_max);
      });
}

}  // namespace headrace
