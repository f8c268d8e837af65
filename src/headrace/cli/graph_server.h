// The server subcommand, after its flags have been read.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "headrace/cli/server_flags.h"
#include "headrace/session/options.h"

namespace headrace::cli {

inline constexpr char kGraphServerAddress[] = "127.0.0.1:5052";

struct GraphServerFlags {
  ServerFlags server;
  std::string cluster;
  std::vector<std::string> trust;
  std::string data_root;
  std::string coordinator;
  bool list_ops = false;
  session::Options options;  // All but the cluster and the files.
};

// Returns an exit status, or an error that kept the server from running.
StatusOr<int> ServeGraphs(const GraphServerFlags& flags);

}  // namespace headrace::cli
