// Passes values between devices, from a _Send to its _Recv.
#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>

#include "headrace/base/cancellation.h"
#include "headrace/graph/graph.h"

namespace headrace::graph {

// An edge between two devices. A value's key is "sender;incarnation;receiver;name;frame:iteration".
// Keys are compared as text, so the format must be TensorFlow's.
struct DeviceEdge {
  static StatusOr<DeviceEdge> OfKey(std::string_view key);
  // Of a _Send or _Recv node.
  static StatusOr<DeviceEdge> OfNode(const Node& node);

  Attrs ToAttrs() const;
  // What the keys of all iterations start with.
  std::string Prefix() const;
  // The key of a value that is outside all loops.
  std::string Key() const { return Prefix() + "0:0"; }

  std::string sender;
  uint64_t incarnation = 0;  // The sender's.
  std::string receiver;
  std::string name;
  bool client_terminated = false;  // A feed or a fetch: one end is the step's caller.
};

// The part of a key that identifies one run of a loop. It is zero outside all loops.
uint64_t FrameId(uint64_t parent_id, uint64_t parent_iteration, std::string_view name);

// Matches the values of one step on one task with their receivers, by key. Thread-safe.
class Rendezvous {
 public:
  using Receiver = std::function<void(StatusOr<Value>)>;

  // Never waits. A receiver that was waiting is called on this thread.
  Status Send(const std::string& key, Value value);
  // Calls `receiver` once: when there is a value, which it takes, or when the step is aborted.
  void Receive(const std::string& key, Receiver receiver);
  // Drops the values, and fails all receivers and senders from now on. The first reason stays.
  void Abort(const Status& reason);

  bool Has(const std::string& key) const;
  bool empty() const;
  const Cancellation& aborted() const { return aborted_; }

 private:
  struct Entry {
    Value value;
    Receiver receiver;  // If there is one, there is no value.
  };

  const Cancellation aborted_;
  mutable std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;  // Guarded by mutex_.
};

}  // namespace headrace::graph
