#pragma once

#include <string>

#include "headrace/base/status.h"

namespace headrace {

// The folder under which a server's callers may read and write.
class DataRoot {
 public:
  // Refuses every path, and says which flag would allow it.
  DataRoot() = default;
  // The folder must exist.
  static StatusOr<DataRoot> Open(const std::string& folder);

  // The absolute path, with links followed as far as it exists. A relative one starts at the
  // working folder. PermissionDenied if that lies outside the root.
  StatusOr<std::string> Resolve(const std::string& path) const;

 private:
  std::string folder_;  // Canonical.
};

}  // namespace headrace
