#include "headrace/io/codecs.h"

#include <bzlib.h>
#include <isa-l/igzip_lib.h>
#include <lzma.h>
#include <zstd.h>

#include <algorithm>

namespace headrace {
namespace {

using namespace std::string_view_literals;

constexpr size_t kGzipHeaderBytesMax = 1 << 20;
constexpr int kZstdWindowLogMax = 31;                      // The most that `zstd --long` offers.
constexpr uint64_t kXzMemoryBytesMax = uint64_t{2} << 30;  // xz offers dictionaries of 1.5 GiB.

Status Trailing() { return DataError("other bytes follow its end"); }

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

class XzDecoder final : public Codec {
 public:
  XzDecoder() = default;
  XzDecoder(const XzDecoder&) = delete;
  ~XzDecoder() override { lzma_end(&stream_); }

  const char* name() const override { return "xz"; }

  StatusOr<bool> Decode(std::string_view& input, std::span<char>& output) override {
    if (!started_) {
      if (!"\xfd\x37zXZ"sv.starts_with(input.substr(0, 5))) return Trailing();
      HR_RETURN_IF_ERROR(Check(lzma_stream_decoder(&stream_, kXzMemoryBytesMax, 0)));
    }
    stream_.next_in = reinterpret_cast<const uint8_t*>(input.data());
    stream_.avail_in = input.size();
    stream_.next_out = reinterpret_cast<uint8_t*>(output.data());
    stream_.avail_out = output.size();
    const lzma_ret result = lzma_code(&stream_, LZMA_RUN);
    HR_RETURN_IF_ERROR(Check(result));
    input.remove_prefix(input.size() - stream_.avail_in);
    output = output.last(stream_.avail_out);
    started_ = result != LZMA_STREAM_END;
    return !started_;
  }

 private:
  static Status Check(lzma_ret result) {
    switch (result) {
      case LZMA_OK:
      case LZMA_STREAM_END:
      case LZMA_BUF_ERROR:  // It needs more input.
        return {};
      case LZMA_MEM_ERROR:
        return Error(StatusCode::kResourceExhausted, "out of memory for xz");
      case LZMA_MEMLIMIT_ERROR:
        return DataError("its dictionary needs more than 2 GiB of memory");
      case LZMA_OPTIONS_ERROR:
        return DataError("it has an unknown filter or option");
      default:
        return DataError("a block cannot be decoded, or its checksum does not match");
    }
  }

  bool started_ = false;
  lzma_stream stream_{};
};

class Bzip2Decoder final : public Codec {
 public:
  Bzip2Decoder() = default;
  Bzip2Decoder(const Bzip2Decoder&) = delete;
  ~Bzip2Decoder() override { BZ2_bzDecompressEnd(&stream_); }

  const char* name() const override { return "bzip2"; }

  StatusOr<bool> Decode(std::string_view& input, std::span<char>& output) override {
    int result = stream_.state ? BZ_OK : BZ2_bzDecompressInit(&stream_, 0, 0);
    stream_.next_in = const_cast<char*>(input.data());
    stream_.avail_in = std::min<size_t>(input.size(), INT32_MAX);
    const uint32_t offered = stream_.avail_in;
    stream_.next_out = output.data();
    stream_.avail_out = output.size();
    if (result == BZ_OK) result = BZ2_bzDecompress(&stream_);
    if (result == BZ_MEM_ERROR) {
      return Error(StatusCode::kResourceExhausted, "out of memory for bzip2");
    }
    if (result == BZ_DATA_ERROR_MAGIC) return Trailing();
    if (result != BZ_OK && result != BZ_STREAM_END) {
      return DataError("a block cannot be decoded, or its checksum does not match");
    }
    input.remove_prefix(offered - stream_.avail_in);
    output = output.last(stream_.avail_out);
    if (result == BZ_STREAM_END) BZ2_bzDecompressEnd(&stream_);
    return result == BZ_STREAM_END;
  }

 private:
  bz_stream stream_{};
};

}  // namespace

std::unique_ptr<Codec> MakeGzipCodec() { return std::make_unique<Inflater>(/*gzip=*/true); }
std::unique_ptr<Codec> MakeZlibCodec() { return std::make_unique<Inflater>(/*gzip=*/false); }
std::unique_ptr<Codec> MakeZstdCodec() { return std::make_unique<ZstdDecoder>(); }
std::unique_ptr<Codec> MakeXzCodec() { return std::make_unique<XzDecoder>(); }
std::unique_ptr<Codec> MakeBzip2Codec() { return std::make_unique<Bzip2Decoder>(); }

}  // namespace headrace
