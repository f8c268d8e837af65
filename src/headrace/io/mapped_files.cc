#include "headrace/io/mapped_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <sstream>

namespace headrace {

MappedFiles::MappedFiles() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::istringstream fields(line);
    Mapping mapping;
    char dash = 0;
    std::string rights;
    std::string device;
    fields >> std::hex >> mapping.start >> dash >> mapping.end >> rights >> mapping.place.offset >>
        device >> std::dec >> mapping.inode >> std::ws;
    if (!std::getline(fields, mapping.place.path) || mapping.inode == 0) continue;
    if (rights[1] == 'w' && rights[3] == 'p') continue;
    mappings_.push_back(std::move(mapping));
  }
}

std::optional<MappedFiles::Place> MappedFiles::Find(std::string_view memory) const {
  const auto start = reinterpret_cast<uintptr_t>(memory.data());
  const auto found = std::ranges::upper_bound(mappings_, start, {}, &Mapping::end);
  if (found == mappings_.end() || start < found->start || memory.size() > found->end - start) {
    return std::nullopt;
  }
  struct stat facts{};
  if (::stat(found->place.path.c_str(), &facts) != 0 || !S_ISREG(facts.st_mode) ||
      facts.st_ino != found->inode) {
    return std::nullopt;
  }
  return Place{found->place.path, found->place.offset + (start - found->start)};
}

}  // namespace headrace
