#include "headrace/io/regular_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>

#include "headrace/base/blocking_read.h"
#include "headrace/base/random.h"

namespace headrace {
namespace {

// Without O_NONBLOCK, opening a named pipe would wait for ever.
FileDescriptor OpenToRead(const std::string& path) {
  return FileDescriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

}  // namespace

StatusOr<Buffer> ReadFile(const std::string& path, size_t bytes_max, Allocator& allocator) {
  const BlockingRead blocking(path);
  HR_ASSIGN_OR_RETURN(const RegularFile file, RegularFile::Open(path));
  return file.ReadAll(bytes_max, allocator);
}

StatusOr<FileFacts> StatFile(const std::string& path) {
  const BlockingRead blocking(path);
  struct stat facts{};
  if (::stat(path.c_str(), &facts) != 0) return SystemError(errno, path);
  if (!S_ISREG(facts.st_mode)) return DataError(path, ": not a regular file");
  return FileFacts{
      static_cast<uint64_t>(facts.st_size),
      MixKey(facts.st_ino, facts.st_size, facts.st_ctim.tv_sec, facts.st_ctim.tv_nsec),
      static_cast<uint64_t>(facts.st_mtim.tv_sec) * 1'000'000'000 + facts.st_mtim.tv_nsec};
}

// Unlike stat, open makes a network file system look afresh.
bool IsFileAt(const FileDescriptor& file, const std::string& path) {
  struct stat held{};
  struct stat named{};
  return ::fstat(file.get(), &held) == 0 && ::fstat(OpenToRead(path).get(), &named) == 0 &&
         held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

StatusOr<RegularFile> RegularFile::Open(const std::string& path,
                                        std::optional<uint64_t> listed_size) {
  FileDescriptor file = OpenToRead(path);
  struct stat facts{};
  if (!file.valid() || ::fstat(file.get(), &facts) != 0) return SystemError(errno, path);
  if (!S_ISREG(facts.st_mode)) return DataError(path, ": not a regular file");
  const auto size = static_cast<uint64_t>(facts.st_size);
  if (size != listed_size.value_or(size)) {
    return DataError(path, ": it has ", size, " bytes, but had ", *listed_size,
                     " when it was listed");
  }
  return RegularFile(path, std::move(file), size);
}

StatusOr<Buffer> RegularFile::ReadAll(size_t bytes_max, Allocator& allocator) const {
  if (size_ > bytes_max) {
    return DataError(path_, ": has ", size_, " bytes, and the limit is ", bytes_max);
  }
  return Read(0, size_, allocator);
}

void RegularFile::Prefetch(uint64_t offset, size_t size) const {
  // To the kernel, a size of zero means all the rest.
  if (size == 0) return;
  (void)::posix_fadvise(descriptor_.get(), static_cast<off_t>(offset), static_cast<off_t>(size),
                        POSIX_FADV_WILLNEED);
}

StatusOr<Buffer> RegularFile::Read(uint64_t offset, size_t size, Allocator& allocator) const {
  if (offset > size_ || size > size_ - offset) {
    return DataError(path_, ": is truncated: it ends before the ", size, " bytes at ", offset,
                     " do");
  }
  HR_ASSIGN_OR_RETURN(Buffer data, allocator.Allocate(size));
  for (size_t done = 0; done < size;) {
    const ssize_t count = ::pread(descriptor_.get(), data.data() + done, size - done,
                                  static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return SystemError(errno, path_);
    if (count == 0) return DataError(path_, ": became shorter while it was read");
    done += count;
  }
  return data;
}

StatusOr<Buffer> RegularFile::Map() const {
  if (size_ == 0) return Buffer();
  void* start = ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor_.get(), 0);
  if (start == MAP_FAILED) return SystemError(errno, path_);
  Buffer mapping({start, [size = size_](void* memory) { ::munmap(memory, size); }},
                 static_cast<char*>(start), size_);
  mapping.Freeze();
  return mapping;
}

}  // namespace headrace
