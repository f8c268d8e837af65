// The file through which a host's processes share a disk cache. It counts the cache's bytes, and
// has the locks. The kernel releases those of a process that dies.
#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>

#include "headrace/base/file_descriptor.h"
#include "headrace/base/status.h"

namespace headrace {

// Locks belong to the object, so two objects exclude each other even within one thread. They end
// with it. Not thread-safe.
class CacheLedger {
 public:
  struct Totals {
    uint64_t bytes = 0;
    uint64_t stores = 0;  // Of blocks, ever. It shows that downloads are getting on.
  };

  // Makes the file if it is missing.
  static StatusOr<CacheLedger> Open(const std::string& path);
  CacheLedger(CacheLedger&&) = default;
  ~CacheLedger();

  // Waits for the sole right to add and remove blocks, and to write the totals.
  Status Lock(const std::stop_token& stop);
  // None if they are missing or damaged.
  std::optional<Totals> Read() const;
  Status Write(const Totals& totals);

  // Whether this object now has the sole right to fetch what `id` stands for.
  StatusOr<bool> TryClaim(uint64_t id);
  void Unclaim(uint64_t id);

  // Any number of objects may hold a dataset.
  Status Hold(uint64_t dataset);
  bool IsHeldByAnother(uint64_t dataset) const;

 private:
  CacheLedger(std::string path, FileDescriptor file)
      : path_(std::move(path)), file_(std::move(file)) {}

  StatusOr<bool> TryLock(short type, uint64_t offset);

  std::string path_;
  FileDescriptor file_;
  pid_t process_ = ::getpid();
};

}  // namespace headrace
