// The headrace command, which the native binary and the Python package both run.
#pragma once

#include <string>
#include <vector>

#include "headrace/service/worker/fork_server.h"

namespace headrace::cli {

struct Runtime {
  std::vector<std::string> self;  // The start of a command line that runs this command again.
  // For the processes of jobs with Python stages. Without it, workers run native pipelines only.
  service::ForkServer::Command fork_server;
};

const char* Version();

// Prints why the command has failed, and returns `exit_status`.
int PrintError(const Status& reason, int exit_status = 1);

// Runs the command with the arguments that follow its name, and returns the exit status.
// A worker ends the process itself, because a read may never return.
int RunCommand(const std::vector<std::string>& arguments, const Runtime& runtime);

}  // namespace headrace::cli
