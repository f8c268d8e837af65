#include "headrace/io/file_mapping.h"

#include "headrace/base/blocking_read.h"
#include "headrace/base/host_limits.h"
#include "headrace/io/regular_file.h"

namespace headrace {
namespace {

constinit std::atomic<uint64_t> kept_mappings = 0;
constinit std::atomic<uint64_t> kept_mapping_bytes = 0;

void ReleaseMappingRoom(uint64_t bytes) {
  --kept_mappings;
  kept_mapping_bytes -= bytes;
}

bool ReserveMappingRoom(uint64_t bytes) {
  static const uint64_t bytes_max = 4 * MemoryLimitBytes();
  const uint64_t count = ++kept_mappings;
  const uint64_t total = kept_mapping_bytes += bytes;
  if (total <= bytes_max && count <= KeptMappings::kKeptMax) return true;
  ReleaseMappingRoom(bytes);
  return false;
}

}  // namespace

StatusOr<std::shared_ptr<const FileMapping>> FileMapping::Open(const FileInfo& info) {
  const BlockingRead blocking(info.path);
  HR_ASSIGN_OR_RETURN(const RegularFile file, RegularFile::Open(info.path, info.size));
  HR_ASSIGN_OR_RETURN(Buffer memory, file.Map());
  HR_ASSIGN_OR_RETURN(auto guard, MappingGuard::Create(info.path, memory.view()));
  // The guard cannot tell of a cut that came before it.
  if (file.size() > 0) HR_RETURN_IF_ERROR(file.Read(file.size() - 1, 1, HeapAllocator()).status());
  return std::shared_ptr<const FileMapping>(new FileMapping(std::move(memory), std::move(guard)));
}

KeptMappings::~KeptMappings() {
  for (const std::shared_ptr<const FileMapping>* kept : kept_) {
    if (kept) ReleaseMappingRoom((*kept)->view().size());
    delete kept;
  }
}

StatusOr<std::shared_ptr<const FileMapping>> KeptMappings::Get(size_t number,
                                                               const FileInfo& info) const {
  const std::shared_ptr<const FileMapping>* kept = kept_[number];
  if (kept) return *kept;
  HR_ASSIGN_OR_RETURN(std::shared_ptr<const FileMapping> mapping, FileMapping::Open(info));
  if (!ReserveMappingRoom(mapping->view().size())) return mapping;
  const auto* fresh = new std::shared_ptr<const FileMapping>(mapping);
  if (!kept_[number].compare_exchange_strong(kept, fresh)) {
    ReleaseMappingRoom(mapping->view().size());
    delete fresh;
  }
  return mapping;
}

}  // namespace headrace
