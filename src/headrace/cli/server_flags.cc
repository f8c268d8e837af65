#include "headrace/cli/server_flags.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "absl/strings/str_replace.h"
#include "headrace/io/regular_file.h"

namespace headrace::cli {
namespace {

constexpr char kTokenVariable[] = "HEADRACE_TOKEN";

}  // namespace

StatusOr<Address> AddressOfFlag(const char* flag, const std::string& text) {
  return OfFlag(flag, Address::Parse(text));
}

StatusOr<rpc::Trust> TrustOfFlag(const std::vector<std::string>& networks) {
  return OfFlag("--trust", rpc::Trust::Parse(networks));
}

StatusOr<std::optional<DataRoot>> DataRootOfFlag(const std::string& folder) {
  if (folder.empty()) return std::nullopt;
  return OfFlag("--data-root", DataRoot::Open(folder));
}

StatusOr<ClusterSpec> ClusterOfFlag(const std::string& json_or_file) {
  constexpr size_t kFileBytesMax = 256 << 20;
  Buffer json = Buffer::CopyOf(json_or_file);
  if (json_or_file.find('{') == std::string::npos) {
    HR_ASSIGN_OR_RETURN(
        json, OfFlag("--cluster", ReadFile(json_or_file, kFileBytesMax, HeapAllocator())));
  }
  return OfFlag("--cluster", ClusterSpec::FromJson(json.view()));
}

StatusOr<Address> ParseAdvertise(const std::string& text) {
  if (text.empty()) return Address();
  StatusOr<Address> host_only = Address::Parse(text + ":0");
  return host_only.ok() ? host_only : AddressOfFlag("--advertise", text);
}

StatusOr<FileDescriptor> TokenDescriptor(const rpc::Token& token) {
  FileDescriptor file(::memfd_create("headrace-token", 0));
  const std::string& text = token.text();
  if (!file.valid() || ::write(file.get(), text.data(), text.size()) != std::ssize(text)) {
    return SystemError(errno, "cannot hand the token over");
  }
  return file;
}

StatusOr<rpc::Credentials> TakeCredentials(const ServerFlags& flags) {
  const FileDescriptor handed(flags.token_descriptor);
  const bool is_handed = handed.valid() && flags.token_file.empty();
  const std::string path = absl::StrCat("/proc/self/fd/", handed.get());
  StatusOr<rpc::Credentials> credentials =
      rpc::LoadCredentials(is_handed ? path : flags.token_file);
  // unsetenv alone would leave the token visible in /proc/self/environ.
  if (char* value = std::getenv(kTokenVariable)) ::explicit_bzero(value, std::strlen(value));
  ::unsetenv(kTokenVariable);
  if (credentials.ok() || !is_handed) return credentials;
  // A token from the descriptor began as the variable, so an error names the variable.
  return Error(credentials.status().code(),
               absl::StrReplaceAll(credentials.status().message(), {{path, kTokenVariable}}));
}

}  // namespace headrace::cli
