#include "headrace/cluster/locator.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "headrace/base/atomic_file.h"
#include "headrace/base/file_descriptor.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFilePrefix = "file:";
constexpr size_t kFileBytesMax = 512;
constexpr int kLinksMax = 40;

// The last link need not lead to a file yet.
fs::path FollowLinks(fs::path path) {
  std::error_code error;
  for (int i = 0; i < kLinksMax && fs::is_symlink(path, error); ++i) {
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return path;
}

std::string LineFor(Address address) {
  if (address.IsWildcard()) address.host = HostName();
  return address.ToString();
}

StatusOr<Address> ReadAddressFile(const std::string& path) {
  HR_ASSIGN_OR_RETURN(const Locator file, Locator::OfFile(path));
  return file.Resolve();
}

Status ReplaceFile(const std::string& path, std::string_view text) {
  HR_ASSIGN_OR_RETURN(AtomicFile temp, AtomicFile::Create(path, 0644));
  HR_RETURN_IF_ERROR(temp.Append(text));
  HR_RETURN_IF_ERROR(temp.Sync());
  return temp.Commit();
}

}  // namespace

StatusOr<Locator> Locator::Parse(std::string_view text) {
  const std::string_view path =
      text.starts_with(kFilePrefix) ? text.substr(kFilePrefix.size()) : "";
  if (std::ranges::all_of(path, absl::ascii_isdigit)) {
    StatusOr<Address> address = Address::Parse(text);
    if (!address.ok()) return InvalidArgument(address.status().message(), ", or file:PATH");
    return Locator(*std::move(address));
  }
  return OfFile(path);
}

StatusOr<Locator> Locator::OfFile(std::string_view path) {
  if (path.find('\0') != std::string_view::npos) {
    return InvalidArgument(Quoted(path), " is not a path");
  }
  std::error_code error;
  Locator locator;
  locator.path_ = fs::absolute(path, error);
  if (error) return SystemError(error.value(), "cannot find the folder of " + Quoted(path));
  return locator;
}

StatusOr<Address> Locator::Resolve() const {
  if (!is_file()) return address_;
  // NFS remembers for a while which file a name stood for, unless its folder is opened.
  const FileDescriptor folder(
      ::open(fs::path(path_).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const FileDescriptor file(::open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file.valid() && errno == ENOENT) {
    return Unavailable("the file does not exist yet; the server's --address-file makes it");
  }
  std::array<char, kFileBytesMax> bytes{};
  const ssize_t size = file.valid() ? ::read(file.get(), bytes.data(), bytes.size()) : -1;
  if (size < 0) return Unavailable(SystemError(errno, "the file cannot be read").message());
  const absl::string_view line = absl::StripAsciiWhitespace(absl::string_view(bytes.data(), size));
  StatusOr<Address> address = Address::Parse({line.data(), line.size()});
  // What it does hold is not shown. It might be the token's file.
  if (!address.ok()) return Unavailable("the file does not hold a HOST:PORT");
  return address;
}

Status WriteAddressFile(const std::string& path, const Address& address) {
  const std::string what = "cannot write the address file " + path;
  std::error_code error;
  // Renaming would replace a device, such as /dev/null.
  if (const fs::file_status status = fs::status(path, error);
      fs::exists(status) && !fs::is_regular_file(status)) {
    return InvalidArgument(what, ": it is not a plain file");
  }
  if (fs::file_size(path, error) > 0 && !error && !ReadAddressFile(path).ok()) {
    return InvalidArgument(what, ": it holds something other than an address");
  }
  const fs::path target = fs::absolute(FollowLinks(path), error);
  if (error) return SystemError(error.value(), what);
  return WithContext(ReplaceFile(target, LineFor(address) + "\n"), what);
}

void RemoveAddressFile(const std::string& path, const Address& address) {
  const StatusOr<Address> held = ReadAddressFile(path);
  if (held.ok() && held->ToString() == LineFor(address)) ::unlink(FollowLinks(path).c_str());
}

}  // namespace headrace
