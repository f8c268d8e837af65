// Finds the file that a range of this process's memory is mapped from.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headrace {

// A snapshot of the process's mappings, taken by the constructor.
class MappedFiles {
 public:
  struct Place {
    std::string path;
    uint64_t offset = 0;
  };

  MappedFiles();

  // Where another process finds the same bytes. None for ordinary memory, for a file that has been
  // deleted or replaced, and for a private mapping that may have been written to.
  std::optional<Place> Find(std::string_view memory) const;

 private:
  struct Mapping {
    uintptr_t start = 0;
    uintptr_t end = 0;
    uint64_t inode = 0;
    Place place;
  };

  std::vector<Mapping> mappings_;  // By address.
};

}  // namespace headrace
