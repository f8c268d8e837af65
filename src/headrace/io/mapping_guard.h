// Makes a mapped file safe to read. Touching a page past the end of a file that has been cut short
// raises SIGBUS, which kills the process. Under a guard the page reads as zeros, and Check fails.
//
//   MappingGuard::Arm();
//   ... copy from the mapping ...
//   HR_RETURN_IF_ERROR(guard.Check());  // Before anything trusts the copy.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "headrace/base/status.h"

namespace headrace {

// Thread-safe.
class MappingGuard {
 public:
  // `memory` is mapped from `path`, by us or by another library, and must outlive the guard.
  static StatusOr<std::unique_ptr<const MappingGuard>> Create(std::string path,
                                                              std::string_view memory);
  MappingGuard(const MappingGuard&) = delete;
  ~MappingGuard();

  // Puts our handler of SIGBUS first, for all guards. Python's faulthandler and PyTorch install
  // theirs at any time, so call it before each batch of reads: it is one system call. Signals that
  // concern no guard go on to the handlers that it displaced.
  static void Arm();

  // A DataError that names the file, if any read so far may have given zeros in place of its bytes.
  // It makes no system call.
  Status Check() const;

 private:
  MappingGuard(std::string path, size_t slot) : path_(std::move(path)), slot_(slot) {}

  std::string path_;
  size_t slot_;
  // A cut within the last page raises no signal, but turns the rest of that page into zeros. So we
  // watch the page's last byte that is not zero.
  const volatile char* sentinel_ = nullptr;
  char sentinel_value_ = 0;
};

}  // namespace headrace
