// libarchive parses the headers, since it knows every dialect, sparse files included, and counts
// exact offsets. Two things are added here: it takes a missing end marker for the end, and it
// converts names to the locale.
#include "headrace/formats/binary/tar_reader.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "headrace/io/scoped_locale.h"

namespace headrace {
namespace {

std::string_view ErrorText(archive* reader) {
  const char* text = archive_error_string(reader);
  return text ? text : "a header cannot be read";
}

TarReader::Kind KindOf(archive_entry* entry) {
  if (archive_entry_hardlink(entry)) return TarReader::Kind::kHardLink;
  if (archive_entry_filetype(entry) == AE_IFLNK) return TarReader::Kind::kSymbolicLink;
  return archive_entry_filetype(entry) == AE_IFREG ? TarReader::Kind::kFile
                                                   : TarReader::Kind::kOther;
}

}  // namespace

bool StartsTar(std::string_view bytes) {
  constexpr size_t kSumOffset = 148;
  constexpr size_t kSumBytes = 8;
  if (bytes.size() < kTarBlockBytes) return false;
  std::string_view field = bytes.substr(kSumOffset, kSumBytes);
  unsigned sum = kSumBytes * ' ';  // The field itself counts as spaces.
  for (const uint8_t byte : bytes.substr(0, kTarBlockBytes)) sum += byte;
  for (const uint8_t byte : field) sum -= byte;
  while (field.starts_with(' ')) field.remove_prefix(1);
  unsigned stored = 0;
  std::from_chars(field.data(), field.data() + field.size(), stored, 8);
  return stored == sum;
}

TarReader::TarReader(ByteReader& bytes, uint64_t offset)
    : bytes_(bytes),
      start_(offset),
      member_{.offset = offset},
      archive_(nullptr, archive_read_free) {}

void TarReader::Restart(uint64_t offset, uint64_t end) {
  archive_ = nullptr;
  start_ = offset;
  end_ = end;
  member_ = {.offset = offset};
  read_status_ = {};
  ended_ = false;
}

Status TarReader::Open() {
  HR_RETURN_IF_ERROR(bytes_.Seek(start_));
  archive_.reset(archive_read_new());
  if (!archive_) return Error(StatusCode::kResourceExhausted, "out of memory for a tar archive");
  archive_read_support_format_tar(archive_.get());
  // Reading on to the file's end also reaches the checksum of a compressed one.
  archive_read_set_format_option(archive_.get(), "tar", "read_concatenated_archives", "1");
  // libarchive's format detection may reject a header that it accepts in the middle of an archive.
  if (start_ > 0) archive_read_set_format(archive_.get(), ARCHIVE_FORMAT_TAR);

  const auto read = [](archive*, void* data, const void** chunk) -> la_ssize_t {
    auto& self = *static_cast<TarReader*>(data);
    if (!self.read_status_.ok()) return ARCHIVE_FATAL;
    const StatusOr<std::string_view> bytes = self.bytes_.Peek();
    self.read_status_ = bytes.status();
    if (!bytes.ok()) return ARCHIVE_FATAL;
    self.bytes_.Consume(bytes->size());
    self.ended_ = bytes->empty();
    *chunk = bytes->data();
    return std::ssize(*bytes);
  };
  const auto skip = [](archive*, void* data, la_int64_t count) -> la_int64_t {
    auto& self = *static_cast<TarReader*>(data);
    if (!self.read_status_.ok())
      return 0;  // libarchive then reads instead, and gets the error there.
    const uint64_t before = self.bytes_.offset();
    self.read_status_ = self.bytes_.Seek(before + count);
    return static_cast<la_int64_t>(self.bytes_.offset() - before);
  };
  if (archive_read_open2(archive_.get(), this, nullptr, read, skip, nullptr) == ARCHIVE_OK)
    return {};
  return Fault();
}

Status TarReader::Advance() {
  if (member_.kind == Kind::kEnd) return {};
  // In the C locale libarchive cannot convert a name that is not ASCII, and so keeps its bytes. In
  // a UTF-8 locale it would join letters with their accents.
  const auto locale = ScopedLocale::Plain();
  if (!archive_) {
    HR_RETURN_IF_ERROR(Open());
  } else if (archive_read_data_skip(archive_.get()) != ARCHIVE_OK) {
    return Fault();
  }
  member_.offset = Position();
  if (member_.offset >= end_) {
    member_.kind = Kind::kEnd;
    archive_ = nullptr;
    return {};
  }
  archive_entry* entry = nullptr;
  const int result = archive_read_next_header(archive_.get(), &entry);
  HR_RETURN_IF_ERROR(read_status_);
  if (result == ARCHIVE_EOF) {
    if (Position() < member_.offset + kTarBlockBytes) {
      return DataError("the archive is truncated: it has no end marker");
    }
    member_.kind = Kind::kEnd;
    return {};
  }
  const bool unconverted =
      result == ARCHIVE_WARN && ErrorText(archive_.get()).ends_with("to current locale.");
  if (result != ARCHIVE_OK && !unconverted) return Fault();
  const char* name = archive_entry_pathname(entry);
  member_.name = name ? name : "";
  member_.kind = KindOf(entry);
  member_.size = std::max<la_int64_t>(archive_entry_size(entry), 0);
  return {};
}

StatusOr<Buffer> TarReader::Read() {
  HR_ASSIGN_OR_RETURN(Buffer content, HeapAllocator().Allocate(member_.size));
  size_t done = 0;
  while (true) {
    const void* block = nullptr;
    size_t size = 0;
    la_int64_t offset = 0;
    const int result = archive_read_data_block(archive_.get(), &block, &size, &offset);
    if (result == ARCHIVE_EOF) break;
    if (result != ARCHIVE_OK) return Fault();
    const auto start = static_cast<size_t>(offset);
    if (start < done || start > content.size() || size > content.size() - start) {
      return DataError("the archive is damaged: ", Quoted(member_.name), " has a wrong size");
    }
    std::memset(content.data() + done, 0, start - done);  // A hole in a sparse file.
    CopyBytes({static_cast<const char*>(block), size}, content.data() + start);
    done = start + size;
  }
  std::memset(content.data() + done, 0, content.size() - done);
  return content;
}

uint64_t TarReader::Position() const { return start_ + archive_filter_bytes(archive_.get(), 0); }

Status TarReader::Fault() const {
  HR_RETURN_IF_ERROR(read_status_);
  if (ended_) return DataError("the archive is truncated");
  if (member_.offset == 0 && Position() == 0) return DataError("it is not a tar archive");
  return DataError("the archive is damaged: ", Piece(ErrorText(archive_.get())));
}

}  // namespace headrace
