#pragma once

#include <shared_mutex>

#include "headrace/base/status.h"

namespace headrace::rpc {

// A shared lock to hold around OpenSSL calls on our own threads. fork() and exit() wait for all
// holders, so a child inherits none of OpenSSL's locks, and OpenSSL's exit handler frees nothing
// that is in use. It may be nested.
class OpenSslUse {
 public:
  OpenSslUse();

  // Fails once the process is exiting. OpenSSL must not be called then.
  Status status() const;

 private:
  std::shared_lock<std::shared_mutex> lock_;
};

}  // namespace headrace::rpc
