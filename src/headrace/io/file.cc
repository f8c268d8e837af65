#include "headrace/io/file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

#include "headrace/base/file_descriptor.h"

namespace headrace {

StatusOr<Buffer> ReadFile(const std::string& path, size_t bytes_max, Allocator& allocator) {
  // Without O_NONBLOCK, opening a named pipe would wait for ever.
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts{};
  if (!file.valid() || ::fstat(file.get(), &facts) != 0) return SystemError(errno, path);
  if (!S_ISREG(facts.st_mode)) return DataError(path, ": not a regular file");
  const auto size = static_cast<size_t>(facts.st_size);
  if (size > bytes_max) {
    return DataError(path, ": has ", size, " bytes, and the limit is ", bytes_max);
  }
  HR_ASSIGN_OR_RETURN(Buffer data, allocator.Allocate(size));
  for (size_t done = 0; done < size;) {
    const ssize_t count = ::read(file.get(), data.data() + done, size - done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return SystemError(errno, path);
    if (count == 0) return DataError(path, ": became shorter while it was read");
    done += count;
  }
  return data;
}

}  // namespace headrace
