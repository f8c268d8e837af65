// Runs graphs through a master, ours or TensorFlow's.
#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "headrace/base/wait.h"
#include "headrace/cluster/cluster_spec.h"
#include "headrace/graph/graph.h"
#include "headrace/rpc/credentials.h"
#include "headrace/rpc/unary.h"

namespace headrace::session {

// How a client reaches its master. session/server.h can make one in this process.
struct Target {
  std::string address;
  std::shared_ptr<rpc::Channel> channel;  // It owns whatever it needs, threads too.
};

// `address` is HOST:PORT, with or without grpc:// before it. Nothing is sent yet.
StatusOr<Target> Connect(std::string_view address, const rpc::Credentials& credentials);

// docs/graphs.md says what each call does. Thread-safe.
class Session {
 public:
  struct Options {
    // Names the tasks for this session alone. One of them must be at the target's address.
    std::optional<ClusterSpec> cluster;
    std::vector<std::string> device_filters;
    // Whether its variables are its own. None: only if it has a `cluster`.
    std::optional<bool> isolate;
    bool soft_placement = false;
  };

  // Names such as "x:0", and values, whose bytes must not change during the step. A master in this
  // process may keep them for longer.
  using Feeds = std::vector<std::pair<std::string, Tensor>>;

  // Waits until the master and its tasks are up, and says so in the log if that lasts.
  static StatusOr<std::unique_ptr<Session>> Open(Target target, const Options& options,
                                                 const Wait& wait = {});
  // Closes the master's other sessions too. No `containers` means the default one.
  static Status Reset(const Target& target, const std::vector<std::string>& containers,
                      const Wait& wait = {});
  ~Session();

  // Sends the master the nodes that it lacks. A graph only grows, and `nodes` are all of its nodes
  // from index `first` on. Those before `first` must have been sent.
  Status Extend(std::span<const graph::Node> nodes, const Wait& wait = {}, size_t first = 0);
  // Gives the values of `fetches`, in order, and runs `targets` too. A result that is frozen shares
  // its memory with the server.
  StatusOr<std::vector<Tensor>> Run(const Feeds& feeds, const std::vector<std::string>& fetches,
                                    const std::vector<std::string>& targets = {},
                                    const Wait& wait = {});
  StatusOr<std::vector<std::string>> Devices(const Wait& wait = {});
  // Steps that are running, and later calls, give Cancelled.
  void Close();

 private:
  Session(Target target, std::string handle)
      : target_(std::move(target)), handle_(std::move(handle)) {}

  const Target target_;
  const std::string handle_;
  const Cancellation closed_;
  std::timed_mutex extend_mutex_;  // Guards all below.
  size_t sent_ = 0;
  int64_t version_ = 0;
  std::future<StatusOr<rpc::Payload>> extension_;
  size_t sending_ = 0;  // The number of nodes in extension_.
};

}  // namespace headrace::session
