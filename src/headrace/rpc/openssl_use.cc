#include "headrace/rpc/openssl_use.h"

#include <openssl/crypto.h>
#include <pthread.h>

#include <cstdlib>
#include <memory>
#include <mutex>

namespace headrace::rpc {
namespace {

std::shared_mutex exit_mutex;
bool is_exiting = false;  // Guarded by exit_mutex.

// Only the locking thread may unlock the mutex, so a forked child constructs a new one.
[[maybe_unused]] const int kForkHandlers = ::pthread_atfork(
    [] { exit_mutex.lock(); }, [] { exit_mutex.unlock(); }, [] { std::construct_at(&exit_mutex); });

void OnExit() {
  std::lock_guard lock(exit_mutex);
  is_exiting = true;
}

}  // namespace

OpenSslUse::OpenSslUse() : lock_(exit_mutex) {
  // Exit handlers run from the last to the first, and OpenSSL adds its own when it starts.
  [[maybe_unused]] static const bool started =
      OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, nullptr) == 1 && std::atexit(OnExit) == 0;
}

Status OpenSslUse::status() const {
  return is_exiting ? Unavailable("this process is exiting") : Status();
}

}  // namespace headrace::rpc
