#include "headrace/io/decompress.h"

#include <isa-l/igzip_lib.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"

namespace headrace {
namespace {

using namespace std::string_view_literals;

constexpr size_t kChunkBytes = 120 << 10;  // Below the size for which malloc maps fresh pages.
constexpr size_t kTrialBytes = 1 << 10;
constexpr size_t kGzipHeaderBytesMax = 1 << 20;
constexpr int kZstdWindowLogMax = 31;  // The most that `zstd --long` offers.

// Decodes the members of a file, each of which has its own header and checksum.
class Codec {
 public:
  virtual ~Codec() = default;
  virtual const char* name() const = 0;
  // Removes what it has used from the front of `input`, and what it has filled from `output`. True
  // at a member's end; the next call starts another. If it does nothing, `input` is too short.
  virtual StatusOr<bool> Decode(std::string_view& input, std::span<char>& output) = 0;
};

class Inflater final : public Codec {
 public:
  explicit Inflater(bool gzip) : gzip_(gzip) {}

  const char* name() const override { return gzip_ ? "gzip" : "zlib"; }

  StatusOr<bool> Decode(std::string_view& input, std::span<char>& output) override {
    if (members_ > 0 && !gzip_) return Trailing();
    if (!started_) isal_inflate_init(&state_);
    state_.crc_flag = gzip_ ? ISAL_GZIP : ISAL_ZLIB;
    state_.next_in = reinterpret_cast<uint8_t*>(const_cast<char*>(input.data()));
    state_.avail_in = std::min<size_t>(input.size(), INT32_MAX);
    const uint32_t offered = state_.avail_in;
    if (!started_ && gzip_) {
      // ISA-L 2.30 loses its place in a header that comes in pieces, so it gets one whole.
      if (!"\x1f\x8b"sv.starts_with(input.substr(0, 2))) return Trailing();
      isal_gzip_header header{};
      const int result = isal_read_gzip_header(&state_, &header);
      if (result == ISAL_END_INPUT && input.size() < kGzipHeaderBytesMax) return false;
      if (result != ISAL_DECOMP_OK) return DataError("a header is wrong");
    }
    started_ = true;
    state_.next_out = reinterpret_cast<uint8_t*>(output.data());
    state_.avail_out = output.size();
    const int result = isal_inflate(&state_);
    if (result == ISAL_INCORRECT_CHECKSUM) return DataError("its checksum does not match");
    if (result != ISAL_DECOMP_OK) return DataError("a block cannot be decoded");
    input.remove_prefix(offered - state_.avail_in);
    output = output.last(state_.avail_out);
    if (state_.block_state != ISAL_BLOCK_FINISH) return false;
    // It reads up to eight bytes ahead, which is more than zlib's trailer.
    if (state_.read_in_length >= 8 && state_.read_in != 0) return Trailing();
    started_ = false;
    ++members_;
    return true;
  }

 private:
  static Status Trailing() { return DataError("other bytes follow its end"); }

  bool gzip_;
  bool started_ = false;
  uint64_t members_ = 0;
  inflate_state state_{};
};

class ZstdDecoder final : public Codec {
 public:
  const char* name() const override { return "zstd"; }

  StatusOr<bool> Decode(std::string_view& input, std::span<char>& output) override {
    if (!context_) {
      context_.reset(ZSTD_createDCtx());
      if (!context_) return Error(StatusCode::kResourceExhausted, "out of memory for zstd");
      ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, kZstdWindowLogMax);
    }
    ZSTD_inBuffer from = {input.data(), input.size(), 0};
    ZSTD_outBuffer to = {output.data(), output.size(), 0};
    const size_t result = ZSTD_decompressStream(context_.get(), &to, &from);
    if (ZSTD_isError(result)) return DataError(ZSTD_getErrorName(result));
    input.remove_prefix(from.pos);
    output = output.subspan(to.pos);
    return result == 0;
  }

 private:
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{nullptr, ZSTD_freeDCtx};
};

class DecodedStream final : public ByteStream {
 public:
  DecodedStream(std::unique_ptr<Codec> codec, std::unique_ptr<ByteStream> input, uint64_t bytes_max)
      : codec_(std::move(codec)), input_(std::move(input)), bytes_max_(bytes_max) {}

  // Bytes that were decoded before an error are returned first.
  StatusOr<Buffer> Next() override {
    HR_RETURN_IF_ERROR(fault_);
    const Buffer chunk = Buffer::Allocate(kChunkBytes);
    std::span<char> room(chunk.data(), chunk.size());
    fault_ = Fill(room);
    size_t size = chunk.size() - room.size();
    if (size > bytes_max_ - given_) {
      size = bytes_max_ - given_;
      fault_ = DataError("it decompresses to more than ", bytes_max_,
                         " bytes; raise max_decompressed_bytes= if that is right");
    }
    if (size == 0) HR_RETURN_IF_ERROR(fault_);
    given_ += size;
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
  uint64_t bytes_max_;
  uint64_t given_ = 0;
  Buffer buffer_;
  std::string_view held_;  // In buffer_.
  bool between_members_ = false;
  Status fault_;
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
  const auto inflater = std::make_unique<Inflater>(/*gzip=*/false);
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

Status RefuseOthers(std::string_view start) {
  const auto unsupported = [](const char* name) {
    return DataError("it is compressed with ", name,
                     ", which is not supported; unpack it, or use gzip or zstd");
  };
  if (start.size() >= 10 && start.starts_with("BZh") &&
      (start.substr(4, 6) == "1AY&SY" || start.substr(4, 6) == "\x17rE8P\x90")) {
    return unsupported("bzip2");
  }
  if (start.starts_with("\xfd\x37zXZ\0"sv)) return unsupported("xz");
  if (start.starts_with("\x04\x22\x4d\x18")) return unsupported("lz4");
  if (start.starts_with("PK\x03\x04")) return DataError("it is a zip archive; unpack it first");
  if (start.starts_with("PAR1\x15")) return DataError("it is a Parquet file; use parquet()");
  return {};
}

// A failed download leaves too few bytes to sniff, so the file's name decides.
bool IsStub(std::string_view path, std::string_view start) {
  const std::string name = absl::AsciiStrToLower(Piece(path.substr(0, path.rfind('?'))));
  const auto is_named = [&](const char* ending) { return name.ends_with(ending); };
  return ("\x1f\x8b"sv.starts_with(start) || "\x28\xb5\x2f"sv.starts_with(start) || start == "x") &&
         std::ranges::any_of(std::array{".gz", ".gzip", ".zst", ".zstd", ".zlib", ".z"}, is_named);
}

}  // namespace

bool IsCompressed(std::string_view start) {
  return IsGzip(start) || IsZstd(start) || IsZlib(start);
}

Status Decompress(ByteReader& bytes, uint64_t bytes_max) {
  HR_ASSIGN_OR_RETURN(std::string_view start, bytes.Peek(kTrialBytes));
  start = start.substr(0, kTrialBytes);  // The answer must not depend on how much was read.
  if (IsStub(bytes.file().path, start)) {
    return DataError("it is truncated: it has ", start.size(), " bytes, and no compressed data");
  }
  std::unique_ptr<Codec> codec;
  if (IsGzip(start)) {
    codec = std::make_unique<Inflater>(/*gzip=*/true);
  } else if (IsZstd(start)) {
    codec = std::make_unique<ZstdDecoder>();
  } else if (IsZlib(start)) {
    codec = std::make_unique<Inflater>(/*gzip=*/false);
  } else {
    return RefuseOthers(start);
  }
  return bytes.AddFilter(
      [&](std::unique_ptr<ByteStream> input) -> StatusOr<std::unique_ptr<ByteStream>> {
        return std::make_unique<DecodedStream>(std::move(codec), std::move(input), bytes_max);
      });
}

}  // namespace headrace
