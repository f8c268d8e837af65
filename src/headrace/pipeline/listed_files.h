#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <string>

#include "headrace/io/file.h"
#include "headrace/proto/pipeline.pb.h"

namespace headrace {

// On a worker: checks that it sees a source's files as the trainer did. Each failure is a worker's
// fault; see sample.h. Thread-safe.
class ListedFiles {
 public:
  // `urls` may be null if no path is a URL.
  explicit ListedFiles(const v1::Source& source, std::shared_ptr<const UrlReader> urls = nullptr);

  // The source's file with that number. A local file is checked now, and a URL at each read.
  StatusOr<File> Open(uint64_t number, const std::string& path, std::optional<uint64_t> size,
                      const std::stop_token& stop) const;
  // For sources whose local files others open: checks that file, or a few that stand for all.
  Status Check(uint64_t number) const;
  Status CheckSome() const;

 private:
  struct Listed {
    v1::FileVersion version;
    mutable std::atomic<uint64_t> checked_stamp = 0;
  };

  // Samples the contents only if they may have changed since the last call.
  Status Check(uint64_t number, const std::string& path, std::optional<uint64_t> size) const;

  std::shared_ptr<const UrlReader> urls_;
  std::map<uint64_t, Listed> files_;
};

}  // namespace headrace
