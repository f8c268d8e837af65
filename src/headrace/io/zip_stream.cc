// libarchive reads the directory at the archive's end first, so an archive of several files is
// refused before any record of it has been given out.
#include "headrace/io/zip_stream.h"

#include <archive.h>
#include <archive_entry.h>

#include <cstdio>
#include <optional>

#include "absl/strings/ascii.h"
#include "headrace/io/litter.h"
#include "headrace/io/scoped_locale.h"

namespace headrace {
namespace {

constexpr size_t kUnzippedChunkBytes = 120 << 10;
constexpr uint64_t kEmptyZipBytes = 22;

Status NoFileInZip() { return DataError("it is a zip archive without a file"); }

class ZipStream final : public ByteStream {
 public:
  ZipStream(File file, uint64_t size) : file_(std::move(file)), size_(size) {}

  // Moves to the only file, after a first pass has shown that there is no other.
  Status Start() {
    HR_RETURN_IF_ERROR(Open());
    HR_ASSIGN_OR_RETURN(const std::optional<std::string> first, NextFile());
    if (!first) return NoFileInZip();
    HR_ASSIGN_OR_RETURN(const std::optional<std::string> second, NextFile());
    if (second) {
      return DataError("it is a zip archive of several files, such as ", Quoted(*first), " and ",
                       Quoted(*second), "; unpack it first");
    }
    HR_RETURN_IF_ERROR(Open());
    return NextFile().status();
  }

  StatusOr<Buffer> Next() override {
    const Buffer chunk = Buffer::Allocate(kUnzippedChunkBytes);
    const la_ssize_t count = archive_read_data(archive_.get(), chunk.data(), chunk.size());
    if (count < 0 || !read_status_.ok()) return Failure("the zip data is damaged or unsupported");
    return chunk.Slice(0, count);
  }

 private:
  Status Open() {
    archive_.reset(archive_read_new());
    if (!archive_) return Error(StatusCode::kResourceExhausted, "out of memory for a zip archive");
    archive_read_support_format_zip_seekable(archive_.get());
    archive_read_set_callback_data(archive_.get(), this);
    archive_read_set_read_callback(archive_.get(), [](archive*, void* self, const void** chunk) {
      return static_cast<ZipStream*>(self)->Read(chunk);
    });
    archive_read_set_seek_callback(archive_.get(),
                                   [](archive*, void* self, la_int64_t to, int from) {
                                     return static_cast<ZipStream*>(self)->Seek(to, from);
                                   });
    archive_read_set_skip_callback(archive_.get(), [](archive*, void* data, la_int64_t count) {
      auto& self = *static_cast<ZipStream*>(data);
      const auto before = static_cast<la_int64_t>(self.offset_);
      return self.Seek(count, SEEK_CUR) - before;
    });
    Seek(0, SEEK_SET);
    if (archive_read_open1(archive_.get()) == ARCHIVE_OK) return {};
    HR_RETURN_IF_ERROR(read_status_);
    return DataError("the zip archive is truncated or damaged: its directory is missing");
  }

  // The name of the next file that is no litter.
  StatusOr<std::optional<std::string>> NextFile() {
    // In any other locale, libarchive drops a name that is not ASCII.
    const auto locale = ScopedLocale::Utf8();
    while (true) {
      archive_entry* entry = nullptr;
      const int result = archive_read_next_header(archive_.get(), &entry);
      if (result == ARCHIVE_EOF && read_status_.ok()) return std::nullopt;
      if (result != ARCHIVE_OK && result != ARCHIVE_WARN) {
        return Failure("the zip archive is damaged");
      }
      std::string name = archive_entry_pathname(entry) ? archive_entry_pathname(entry) : "?";
      if (archive_entry_filetype(entry) == AE_IFDIR || IsLitterInArchive(name)) continue;
      if (archive_entry_is_encrypted(entry)) {
        return DataError("it is a zip archive with a password; unpack it first");
      }
      if (archive_entry_filetype(entry) == AE_IFLNK) {
        return DataError("it is a zip archive in which ", Quoted(name), " is a link");
      }
      return name;
    }
  }

  la_ssize_t Read(const void** data) {
    read_status_.Update([&]() -> Status {
      if (!stream_) {
        HR_ASSIGN_OR_RETURN(stream_, file_.Stream({offset_, kFileEnd}));
      }
      HR_ASSIGN_OR_RETURN(chunk_, stream_->Next());
      return {};
    }());
    if (!read_status_.ok()) return ARCHIVE_FATAL;
    offset_ += chunk_.size();
    *data = chunk_.data();
    return static_cast<la_ssize_t>(chunk_.size());
  }

  la_int64_t Seek(la_int64_t distance, int from) {
    const uint64_t base = from == SEEK_SET ? 0 : from == SEEK_CUR ? offset_ : size_;
    const uint64_t offset = std::min(base + distance, size_);
    if (std::exchange(offset_, offset) != offset) stream_ = nullptr;
    return static_cast<la_int64_t>(offset_);
  }

  Status Failure(const char* what) const {
    HR_RETURN_IF_ERROR(read_status_);
    const char* text = archive_error_string(archive_.get());
    return DataError(what, ": ", absl::StripAsciiWhitespace(text ? text : "it cannot be read"));
  }

  File file_;
  uint64_t size_;
  uint64_t offset_ = 0;
  std::unique_ptr<ByteStream> stream_;  // At `offset_`, or null.
  Buffer chunk_;                        // libarchive borrows it until the next read.
  Status read_status_;
  std::unique_ptr<archive, int (*)(archive*)> archive_{nullptr, archive_read_free};
};

}  // namespace

StatusOr<std::unique_ptr<ByteStream>> OpenZipStream(File archive) {
  HR_ASSIGN_OR_RETURN(const uint64_t size, archive.Size());
  HR_ASSIGN_OR_RETURN(const Buffer start,
                      size == kEmptyZipBytes ? archive.ReadAt({0, 4}) : Buffer());
  if (start.view() == "PK\x05\x06") return NoFileInZip();  // libarchive takes it for no archive.
  auto stream = std::make_unique<ZipStream>(std::move(archive), size);
  HR_RETURN_IF_ERROR(stream->Start());
  return stream;
}

}  // namespace headrace
