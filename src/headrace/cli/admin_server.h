// What every server process offers besides its own protocol: its status, its HTTP port, its address
// file, and the ways to stop it.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "headrace/cli/lifetime.h"
#include "headrace/cli/server_flags.h"
#include "headrace/status/admin.h"
#include "headrace/status/http/server.h"

namespace headrace::cli {

// Create it before the server that it describes, and destroy it afterwards.
class AdminServer {
 public:
  // Fills in what is particular to the server. Called from any thread.
  using Describe = std::function<void(v1::ServerStatus&)>;

  // `kind` is the subcommand. Borrows `flags`.
  AdminServer(std::string kind, const ServerFlags& flags) : kind_(std::move(kind)), flags_(flags) {}

  // For the server's listener.
  rpc::Accept Acceptor() { return door_.Acceptor(); }

  // Announces that the server is ready, waits until the process should stop, and then calls
  // `drain`. `describe` is not called after Serve has returned.
  Status Serve(const Address& address, const rpc::Credentials& credentials,
               const Lifetime& lifetime, Describe describe,
               const std::function<void()>& drain = {});

  // True if the work is over: after `headrace stop` or an idle timeout. False after a signal, since
  // a replacement may be about to start.
  bool is_finished() const { return is_finished_; }
  // Stops the process, with is_finished() true. Thread-safe.
  void Finish();

 private:
  Status Announce(const Address& address, const rpc::Credentials& credentials);
  void AwaitEnd(const Lifetime& lifetime);
  void SetState(Describe describe, std::string not_ready);
  v1::ServerStatus Report();

  const std::string kind_;
  const ServerFlags& flags_;
  const TimePoint started_ = Clock::now();
  std::atomic<bool> is_finished_ = false;
  std::optional<Address> written_;  // To the address file.
  std::mutex mutex_;                // Guards the next three, and is held while describe_ runs.
  Address address_;
  Describe describe_;
  std::string not_ready_ = "it is starting";
  status::AdminService door_{[this] { return Report(); }, [this] { Finish(); }};
  std::unique_ptr<status::HttpServer> http_;
};

}  // namespace headrace::cli
