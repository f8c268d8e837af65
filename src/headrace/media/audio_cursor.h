// Bytes in memory as a file, for libraries that read through callbacks.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <string_view>

namespace headrace {

struct AudioCursor {
  static AudioCursor& Of(void* user) { return *static_cast<AudioCursor*>(user); }

  int64_t size() const { return static_cast<int64_t>(bytes.size()); }

  int64_t Read(void* to, int64_t count) {
    if (position >= size() || count <= 0) return 0;
    const auto copied = static_cast<int64_t>(bytes.copy(static_cast<char*>(to), count, position));
    position += copied;
    return copied;
  }

  // As lseek, but it stops at the end.
  int64_t Seek(int64_t offset, int whence) {
    const int64_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? position : size();
    if (offset < -base) return -1;
    return position = base + std::min(offset, size() - base);
  }

  std::string_view bytes;
  int64_t position = 0;
};

}  // namespace headrace
