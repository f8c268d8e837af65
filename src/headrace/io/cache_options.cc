#include "headrace/io/cache_options.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>

namespace headrace {
namespace {

std::filesystem::path PathVariable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::filesystem::path HomeFolder() {
  if (std::filesystem::path home = PathVariable("HOME"); !home.empty()) return home;
  std::array<char, 4096> text{};
  passwd entry{};
  passwd* user = nullptr;
  ::getpwuid_r(::geteuid(), &entry, text.data(), text.size(), &user);
  return user ? user->pw_dir : "/";
}

// The program may change its working folder later.
std::string AbsoluteFolder(const std::filesystem::path& folder) {
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(folder, error);
  return error ? folder : absolute;
}

}  // namespace

std::string DefaultCacheFolder() {
  if (const auto own = PathVariable("HEADRACE_CACHE_DIR"); !own.empty()) return AbsoluteFolder(own);
  const std::filesystem::path caches = PathVariable("XDG_CACHE_HOME");
  return AbsoluteFolder((caches.empty() ? HomeFolder() / ".cache" : caches) / "headrace");
}

CacheOptions CacheOptions::For(const std::string& folder, uint64_t bytes_max) {
  if (folder.empty()) return {.bytes_max = bytes_max};
  return {.folder = AbsoluteFolder(folder), .keeps_remote = true, .bytes_max = bytes_max};
}

}  // namespace headrace
