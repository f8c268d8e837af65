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
  // One for each function, because their nodes' names may be the same. All share the variables.
  std::shared_ptr<graph::DeviceContext> NewSite() const;

  // Gives the `split` for the origins of that file's records.
  uint64_t NoteFile(const std::string& path);
  // Gives the `input` for the origins of rows that have these names, such as those of files.
  uint64_t NoteNames(const Tensor& names);
  std::string DescribeOrigin(const Origin& origin) const override;

  // False, with nothing taken, if the caches have no room for that much more.
  bool TakeCacheRoom(uint64_t bytes);
  void ReturnCacheRoom(uint64_t bytes) { cached_bytes_ -= bytes; }

 private:
  BufferPool pool_;
  std::shared_ptr<ops::Variables> variables_;
  ops::Device device_;
  std::atomic<uint64_t> cached_bytes_ = 0;
  mutable std::mutex mutex_;
  std::unordered_map<uint64_t, std::string> paths_;  // Guarded by mutex_.
  std::vector<Tensor> names_;                        // Likewise.
};

// One split, while it is open. Not thread-safe.
struct Part {
  // Sources call this before they give `samples`. It fails once the work is cancelled, and lets
  // other jobs run when one element takes very many, as under a filter that keeps nothing.
  Status Poll(const Context& context, uint64_t samples);

  Runtime& runtime;
  uint32_t index = 0;
  uint32_t count = 1;
  bool takes_hints = false;
  uint64_t effort = 0;  // Spent on the element under way.
};

}  // namespace headrace::compat::importer
