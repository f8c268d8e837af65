// What the datasets of one imported pipeline share while they run.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "headrace/base/buffer_pool.h"
#include "headrace/graph/executable.h"
#include "headrace/pipeline/source.h"

namespace headrace::compat::importer {

// Thread-safe.
class Runtime final : public Describer {
 public:
  explicit Runtime(DataRoot files);

  const ops::Device& device() const { return device_; }
  // Each function needs its own, because node names repeat across functions. All share variables.
  std::shared_ptr<graph::DeviceContext> NewDeviceContext() const;

  // Returns the Origin::split for that file's records, by which errors can name the file.
  uint64_t RegisterFile(const std::string& path);
  // Returns the Origin::input for rows that have these names, such as file names, likewise.
  uint64_t RegisterNames(const Tensor& names);
  std::string DescribeOrigin(const Origin& origin) const override;

  // False, with nothing taken, if the caches have no room for that much more.
  bool ReserveCacheBytes(uint64_t bytes);
  void ReleaseCacheBytes(uint64_t bytes) { cached_bytes_ -= bytes; }

 private:
  BufferPool pool_;
  std::shared_ptr<ops::Variables> variables_;
  ops::Device device_;
  std::atomic<uint64_t> cached_bytes_ = 0;
  mutable std::mutex mutex_;
  std::unordered_map<uint64_t, std::string> paths_;  // Guarded by mutex_.
  std::vector<Tensor> names_;                        // Likewise.
};

// One part of the pipeline (see dataset.h), while it is open. Not thread-safe.
struct Part {
  // A source calls this before it produces `samples`. It fails once the work is cancelled. It lets
  // other jobs run if one read consumes very many samples, as under a filter that keeps nothing.
  Status Poll(const Context& context, uint64_t samples);

  Runtime& runtime;
  uint32_t index = 0;
  uint32_t count = 1;
  bool takes_hints = false;  // Whether the sharding policy is HINT.
  uint64_t work_done = 0;    // The samples and calls of Poll in the current read.
};

}  // namespace headrace::compat::importer
