#include "headrace/cli/server_flags.h"

#include "headrace/io/file.h"

namespace headrace::cli {

StatusOr<ClusterSpec> ClusterOfFlag(const std::string& json_or_file) {
  constexpr size_t kFileBytesMax = 256 << 20;
  Buffer json = Buffer::CopyOf(json_or_file);
  if (json_or_file.find('{') == std::string::npos) {
    HR_ASSIGN_OR_RETURN(
        json, OfFlag("--cluster", ReadFile(json_or_file, kFileBytesMax, HeapAllocator())));
  }
  return OfFlag("--cluster", ClusterSpec::FromJson(json.view()));
}

}  // namespace headrace::cli
