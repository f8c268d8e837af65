#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "headrace/base/wait.h"
#include "headrace/loader/dataset.h"

namespace headrace {

// One rank's batches of an ordered job, from threads of this process or from a service. They are
// the ones that the Python loader gives for the same pipeline. For one thread at a time.
class Loader {
 public:
  // See docs/loader.md. Where batches cannot be cut, kSpread is an error.
  enum class LastStep { kSpread, kPad, kDrop, kUneven };

  struct Options {
    uint64_t seed = 0;
    std::string name;
    uint32_t rank = 0;
    uint32_t world_size = 1;
    size_t memory_bytes = 0;  // Zero: 1 GiB, or less on a small machine.
    std::string service;      // A dispatcher's HOST:PORT or file:PATH. Empty: threads do the work.
    std::string token_file;   // See rpc::LoadCredentials.
    int threads = 0;          // Without a service. Zero: one for each CPU.
    LastStep last_step = LastStep::kSpread;
    // For this process's threads. See docs/cache.md.
    std::string cache_dir;     // Empty: HEADRACE_CACHE_DIR, or ~/.cache/headrace.
    uint64_t cache_bytes = 0;  // Zero: half of the disk's free space.
  };

  struct Batch {
    // The tensor under a dict's key, or the whole value without a key. Null if there is none.
    const Tensor* Find(const std::string& key = "") const;

    Element value;  // It may outlive the loader. Copy a `frozen()` buffer before writing to it.
    uint64_t valid_rows = 0;  // Any further rows are padding.
  };

  // Indexes the dataset's files, samples them for at most ten minutes, and then starts to connect.
  static StatusOr<std::unique_ptr<Loader>> Open(const Dataset& dataset, const Options& options);
  ~Loader();

  // The next batch, or none at the end of an epoch; the call after that begins the next epoch.
  // DeadlineExceeded says what is awaited. After it or Cancelled, the call may be made again.
  StatusOr<std::optional<Batch>> Next(const Wait& wait);

  // A few hundred bytes or more that hold the place after the batches handed out.
  std::string State();
  // Goes on from the State of a loader with the same dataset and seed, at any `world_size`. It
  // refuses any other. `moved` accepts the same files in another folder.
  Status Resume(const std::string& state, bool moved = false);

 private:
  struct Parts;
  Loader(Dataset given, Dataset own, Options options);
  StatusOr<std::unique_ptr<Parts>> Start(const Dataset& dataset,
                                         const v1::Division& division) const;

  Dataset given_;
  Dataset own_;  // The form of `given_` that is read, unless a state is of another.
  Options options_;
  std::unique_ptr<Parts> parts_;
};

}  // namespace headrace
