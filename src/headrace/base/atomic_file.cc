#include "headrace/base/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <vector>

#include "headrace/base/random.h"

namespace headrace {
namespace {

std::string FolderOf(const std::string& path) {
  return path.substr(0, std::max<size_t>(path.rfind('/'), 1));
}

std::string TempPathFor(const std::string& path) {
  return absl::StrCat(path, ".tmp", absl::Hex(Entropy(), absl::kZeroPad16));
}

}  // namespace

StatusOr<AtomicFile> AtomicFile::Create(const std::string& path, mode_t mode) {
  struct stat info{};
  if (::stat(path.c_str(), &info) == 0 && S_ISDIR(info.st_mode)) return SystemError(EISDIR, path);
  HR_RETURN_IF_ERROR(MakeFoldersFor(path));
  std::string temp = TempPathFor(path);
  FileDescriptor file(::open(temp.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file.valid()) return SystemError(errno, path);
  return AtomicFile(path, std::move(temp), std::move(file));
}

StatusOr<AtomicFile> AtomicFile::CopyOf(const std::string& source, const std::string& path) {
  AtomicFile file(path, TempPathFor(path), FileDescriptor());
  if (::link(source.c_str(), file.temp_path_.c_str()) == 0) return file;
  std::error_code error;
  std::filesystem::copy_file(source, file.temp_path_, error);
  if (error) return SystemError(error.value(), path);
  file.file_ = FileDescriptor(::open(file.temp_path_.c_str(), O_RDONLY | O_CLOEXEC));
  HR_RETURN_IF_ERROR(file.Sync());
  return file;
}

AtomicFile::AtomicFile(std::string path, std::string temp, FileDescriptor file)
    : path_(std::move(path)), temp_path_(std::move(temp)), file_(std::move(file)) {}

AtomicFile::AtomicFile(AtomicFile&& other) noexcept
    : path_(std::move(other.path_)),
      temp_path_(std::exchange(other.temp_path_, {})),
      file_(std::move(other.file_)) {}

AtomicFile::~AtomicFile() {
  if (!temp_path_.empty()) ::unlink(temp_path_.c_str());
}

Status AtomicFile::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_.get(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return SystemError(errno, path_);
    bytes.remove_prefix(count);
  }
  return {};
}

Status AtomicFile::Sync() {
  if (::fsync(file_.get()) != 0 || ::close(file_.Release()) != 0) return SystemError(errno, path_);
  return {};
}

Status AtomicFile::Commit() {
  if (std::rename(temp_path_.c_str(), path_.c_str()) != 0) return SystemError(errno, path_);
  // A rename does nothing if both names are links to one file, so the temporary one may still be
  // there.
  ::unlink(std::exchange(temp_path_, {}).c_str());
  return {};
}

Status MakeFoldersFor(const std::string& path) {
  const auto failed = [](const std::string& folder) {
    const int number = errno;
    return SystemError(number, "cannot make the folder " + folder);
  };
  std::vector<std::string> missing;
  for (std::string folder = FolderOf(path); ::access(folder.c_str(), F_OK) != 0;
       folder = FolderOf(folder)) {
    if (errno != ENOENT) return failed(folder);
    missing.push_back(folder);
  }
  for (; !missing.empty(); missing.pop_back()) {
    const std::string& folder = missing.back();
    if (::mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) return failed(folder);
    HR_RETURN_IF_ERROR(SyncFolderOf(folder));
  }
  return {};
}

Status SyncFolderOf(const std::string& path) {
  const std::string folder = FolderOf(path);
  const FileDescriptor file(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Some network file systems cannot sync a folder, and say EINVAL.
  if (file.valid() && (::fsync(file.get()) == 0 || errno == EINVAL)) return {};
  return SystemError(errno, folder);
}

}  // namespace headrace
