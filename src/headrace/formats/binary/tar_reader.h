#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "headrace/io/byte_reader.h"

struct archive;

namespace headrace {

inline constexpr size_t kTarBlockBytes = 512;

// Whether `bytes` start with a tar header whose checksum is right.
bool StartsTar(std::string_view bytes);

// The members of a tar archive, or of several that were joined end to end. Not thread-safe. After
// an error only member().offset may be used.
class TarReader {
 public:
  enum class Kind : uint8_t { kFile, kHardLink, kSymbolicLink, kOther, kEnd };

  struct Member {
    Kind kind = Kind::kOther;
    uint64_t offset = 0;  // Where a new reader can start, to find this member first.
    std::string name;     // Its bytes as they are stored, whatever the locale.
    uint64_t size = 0;
  };

  // Borrows `bytes`, and reads it from `offset` on.
  TarReader(ByteReader& bytes, uint64_t offset);
  TarReader(const TarReader&) = delete;
  TarReader& operator=(const TarReader&) = delete;

  // Begins anew at `offset`, as if the archive's end marker were at `end`.
  void Restart(uint64_t offset, uint64_t end);

  // Moves to the next member, or to the end. An archive without its end marker is truncated.
  Status Advance();
  const Member& member() const { return member_; }
  // The file's content, once. It is allocated at once, so check its size against a limit.
  StatusOr<Buffer> Read();

 private:
  Status Open();
  uint64_t Position() const;
  Status Fault() const;

  ByteReader& bytes_;
  uint64_t start_;
  uint64_t end_ = kFileEnd;
  Member member_;
  Status read_status_;  // Why a callback failed.
  bool ended_ = false;  // Whether libarchive has asked for more than there is.
  std::unique_ptr<archive, int (*)(archive*)> archive_;  // Null until the first Advance.
};

}  // namespace headrace
