// Files that appear whole or not at all, and survive a power cut once they have.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "headrace/base/file_descriptor.h"
#include "headrace/base/status.h"

namespace headrace {

// Writes a file under a temporary name beside `path`, and renames it on Commit. Without a Commit,
// the destructor removes the temporary file.
class AtomicFile {
 public:
  // Makes the folders that are missing. `path` must be absolute.
  static StatusOr<AtomicFile> Create(const std::string& path, mode_t mode = 0666);
  // Returns a file that already has the bytes of `source` and is synced. It is a hard link or, if
  // the file system has none, a copy.
  static StatusOr<AtomicFile> CopyOf(const std::string& source, const std::string& path);

  AtomicFile(AtomicFile&& other) noexcept;
  ~AtomicFile();

  Status Append(std::string_view bytes);
  // Waits until the bytes are on the disk. Nothing may be appended afterwards.
  Status Sync();
  // Replaces the file at `path`, after Sync. The new name is durable after SyncFolderOf(path).
  Status Commit();

  const std::string& path() const { return path_; }
  // The file's name until Commit.
  const std::string& temp_path() const { return temp_path_; }

 private:
  AtomicFile(std::string path, std::string temp, FileDescriptor file);

  std::string path_;
  std::string temp_path_;  // Empty once there is nothing to remove.
  FileDescriptor file_;
};

// Makes the missing folders above `path`, which must be absolute, and syncs their names.
Status MakeFoldersFor(const std::string& path);

Status SyncFolderOf(const std::string& path);

}  // namespace headrace
