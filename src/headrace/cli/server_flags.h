// What all server subcommands share.
#pragma once

#include <cstdio>
#include <string>

#include "headrace/cli/lifetime.h"
#include "headrace/cluster/cluster_spec.h"

namespace headrace::cli {

struct ServerFlags {
  std::string listen;
  std::string token_file;
  int exit_with_parent = 0;
  bool quiet = false;
};

template <typename T>
StatusOr<T> OfFlag(const char* flag, StatusOr<T> value) {
  if (!value.ok()) return WithContext(value.status(), flag);
  return value;
}

// From --cluster, which gives JSON or a file of it.
StatusOr<ClusterSpec> ClusterOfFlag(const std::string& json_or_file);

// Says that the server is ready, and returns when the process should stop.
inline void ServeUntilStopped(const Address& address, const ServerFlags& flags,
                              const Lifetime& lifetime) {
  if (!flags.quiet) {
    std::printf("listening on %s\n", address.ToString().c_str());
    std::fflush(stdout);
  }
  while (lifetime.Continue()) continue;
}

}  // namespace headrace::cli
