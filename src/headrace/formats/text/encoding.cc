#include "headrace/formats/text/encoding.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string>

#include "headrace/io/decompress.h"
#include "headrace/io/utf8.h"

namespace headrace {
namespace {

using namespace std::string_view_literals;

constexpr size_t kSniffBytes = 256;
constexpr size_t kChunkBytes = 64 << 10;

struct Mark {
  std::string_view bytes;
  const char* encoding;
};

// UTF-32's mark begins with UTF-16's, so it comes first.
constexpr std::array<Mark, 5> kMarks = {{{kUtf8Mark, "utf-8"},
                                         {"\xFF\xFE\0\0"sv, "utf-32le"},
                                         {"\0\0\xFE\xFF"sv, "utf-32be"},
                                         {"\xFF\xFE", "utf-16le"},
                                         {"\xFE\xFF", "utf-16be"}}};

class Transcoder final : public ByteStream {
 public:
  static StatusOr<std::unique_ptr<ByteStream>> Open(std::unique_ptr<ByteStream> input,
                                                    const std::string& encoding) {
    const iconv_t converter = ::iconv_open("UTF-8", encoding.c_str());
    if (reinterpret_cast<intptr_t>(converter) == -1) {
      return InvalidArgument("this machine's iconv cannot read encoding=", Quoted(encoding));
    }
    return std::make_unique<Transcoder>(std::move(input), converter, encoding);
  }

  Transcoder(std::unique_ptr<ByteStream> input, iconv_t converter, std::string encoding)
      : input_(std::move(input)),
        converter_(converter, ::iconv_close),
        encoding_(std::move(encoding)) {}

  StatusOr<Buffer> Next() override {
    const Buffer chunk = Buffer::Allocate(kChunkBytes);
    char* to = chunk.data();
    size_t room = chunk.size();
    while (true) {
      char* from = held_.data() + held_.size() - left_;
      const bool invalid =
          ::iconv(converter_.get(), &from, &left_, &to, &room) == SIZE_MAX && errno == EILSEQ;
      // The text before a fault goes out first, so that the error names the right line.
      if (room < chunk.size()) return chunk.Slice(0, chunk.size() - room);
      if (invalid) return DataError("it is not valid ", encoding_, "; pass the right encoding=");
      HR_ASSIGN_OR_RETURN(const Buffer more, input_->Next());
      if (more.size() == 0) break;
      held_.erase(0, held_.size() - left_).append(more.view());
      left_ = held_.size();
    }
    if (left_ > 0) return DataError("the file is truncated within a character of ", encoding_);
    // For some encodings iconv buffers a letter, in case a combining accent follows.
    ::iconv(converter_.get(), nullptr, nullptr, &to, &room);
    return chunk.Slice(0, chunk.size() - room);
  }

 private:
  std::unique_ptr<ByteStream> input_;
  std::unique_ptr<void, int (*)(iconv_t)> converter_;
  std::string encoding_;
  std::string held_;
  size_t left_ = 0;  // The bytes at the end of held_ that are yet to be converted.
};

// In most alphabets, every other byte of UTF-16 is a control code, which would pass for UTF-8.
bool LooksWide(std::string_view start) {
  const size_t codes = std::ranges::count_if(start, [](unsigned char byte) { return byte < '\t'; });
  return 3 * codes > start.size() && start.find('\0') != std::string_view::npos;
}

// The second mark is GNU's. No text has either, since both end in a zero.
bool LooksLikeTar(std::string_view start) {
  constexpr size_t kMarkOffset = 257;
  start.remove_prefix(std::min(start.size(), kMarkOffset));
  return start.starts_with("ustar\0"sv) || start.starts_with("ustar  \0"sv);
}

}  // namespace

Status StartText(ByteReader& bytes, const v1::Format& format) {
  HR_RETURN_IF_ERROR(Decompress(bytes, format.limits().decompressed_bytes()));
  HR_ASSIGN_OR_RETURN(const std::string_view start, bytes.Peek(2 * kSniffBytes));
  if (LooksLikeTar(start)) {
    return DataError("it is a tar archive, and not text; unpack it, or read it with webdataset()");
  }
  std::string encoding = format.encoding();
  for (const Mark& mark : kMarks) {
    if (!start.starts_with(mark.bytes)) continue;
    encoding = mark.encoding;
    bytes.Consume(mark.bytes.size());
    break;
  }
  if (encoding.empty() && LooksWide(start.substr(0, kSniffBytes))) {
    return DataError("it is not text, or is UTF-16 without a byte-order mark; for that, pass ",
                     start[0] == '\0' ? "encoding='utf-16-be'" : "encoding='utf-16-le'");
  }
  if (encoding.empty() || encoding == "utf-8") return {};
  return bytes.AddFilter([&](std::unique_ptr<ByteStream> input) {
    return Transcoder::Open(std::move(input), encoding);
  });
}

Status CheckUtf8(std::string_view text) {
  if (IsUtf8(text)) return {};
  return DataError("it is not UTF-8; name the file's encoding, as in encoding='cp1252'");
}

}  // namespace headrace
