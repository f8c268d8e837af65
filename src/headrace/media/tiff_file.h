// Lets libtiff read from memory, and keeps its messages from being printed.
#pragma once

#include <tiffio.h>

#include <cstdio>
#include <new>
#include <string>
#include <string_view>

#include "headrace/base/status.h"

namespace headrace {

// A file in memory that libtiff has open, and what libtiff has said about it.
class TiffFile {
 public:
  TiffFile() = default;
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;
  ~TiffFile() {
    if (tiff_ != nullptr) TIFFClose(tiff_);
  }

  Status Open(std::string_view bytes) {
    bytes_ = bytes;
    TIFFOpenOptions* options = TIFFOpenOptionsAlloc();
    if (options == nullptr) throw std::bad_alloc();
    TIFFOpenOptionsSetErrorHandlerExtR(options, OnError, this);
    TIFFOpenOptionsSetWarningHandlerExtR(options, OnWarning, this);
    tiff_ = TIFFClientOpenExt(
        "file", "r", this, OnRead, [](thandle_t, void*, tmsize_t) { return tmsize_t{-1}; }, OnSeek,
        [](thandle_t) { return 0; },
        [](thandle_t self) -> toff_t { return Of(self).bytes_.size(); }, OnMap,
        [](thandle_t, void*, toff_t) {}, options);
    TIFFOpenOptionsFree(options);
    if (tiff_ == nullptr) return Failure();
    complaint_.clear();  // It was about a tag that can be done without.
    return {};
  }

  TIFF* get() const { return tiff_; }
  template <typename T>
  T Tag(uint32_t tag, T value) const {
    TIFFGetField(tiff_, tag, &value);
    return value;
  }

  // The first thing that libtiff has found wrong with the pixels, even if it then went on.
  const std::string& complaint() const { return complaint_; }
  Status Failure() const {
    return DataError("damaged, truncated or unsupported TIFF", complaint_.empty() ? "" : ": ",
                     complaint_);
  }

 private:
  static TiffFile& Of(void* self) { return *static_cast<TiffFile*>(self); }

  static tmsize_t OnRead(thandle_t self, void* to, tmsize_t count) {
    TiffFile& file = Of(self);
    if (file.offset_ >= file.bytes_.size()) return 0;
    const size_t copied = file.bytes_.copy(static_cast<char*>(to), count, file.offset_);
    file.offset_ += copied;
    return static_cast<tmsize_t>(copied);
  }

  static toff_t OnSeek(thandle_t self, toff_t offset, int from) {
    TiffFile& file = Of(self);
    if (from != SEEK_SET) offset += from == SEEK_CUR ? file.offset_ : file.bytes_.size();
    return file.offset_ = offset;
  }

  // libtiff does not write to a mapping.
  static int OnMap(thandle_t self, void** start, toff_t* size) {
    *start = const_cast<char*>(Of(self).bytes_.data());
    *size = Of(self).bytes_.size();
    return 1;
  }

  static int OnError(TIFF*, void* self, const char*, const char* format, va_list arguments) {
    if (!Of(self).complaint_.empty()) return 1;
    char message[200];
    std::vsnprintf(message, sizeof message, format, arguments);
    Of(self).complaint_ = message;
    return 1;
  }

  // The JPEG and fax codecs warn when they make up pixels. Other warnings are about metadata.
  static int OnWarning(TIFF* tiff, void* self, const char* part, const char* format,
                       va_list arguments) {
    const std::string_view name = part ? part : "";
    if (name == "JPEGLib" || name.starts_with("Fax")) OnError(tiff, self, part, format, arguments);
    return 1;
  }

  TIFF* tiff_ = nullptr;
  std::string_view bytes_;
  toff_t offset_ = 0;
  std::string complaint_;
};

}  // namespace headrace
