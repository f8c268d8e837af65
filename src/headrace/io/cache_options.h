#pragma once

#include <cstdint>
#include <string>

namespace headrace {

// $HEADRACE_CACHE_DIR, else $XDG_CACHE_HOME/headrace, else ~/.cache/headrace. It is absolute, and
// may not exist yet.
std::string DefaultCacheFolder();

// Where a host keeps what it can fetch or compute again. Each host has its own settings: they never
// come from the network, and are no part of a job's identity or state.
struct CacheOptions {
  // For what the user gave. An empty `folder` stands for the default one.
  static CacheOptions For(const std::string& folder, uint64_t bytes_max);

  std::string folder = DefaultCacheFolder();  // Absolute.
  bool keeps_remote = false;  // Remote data is kept only in a folder that was given.
  uint64_t bytes_max = 0;     // Zero: by the size of the disk.
};

}  // namespace headrace
