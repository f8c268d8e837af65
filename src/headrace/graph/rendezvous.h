// Where the values that cross between devices meet their receivers.
#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>

#include "headrace/base/cancellation.h"
#include "headrace/graph/graph.h"

namespace headrace::graph {

// An edge between devices. Its keys are matched as text, by TensorFlow too.
struct Crossing {
  static StatusOr<Crossing> OfKey(std::string_view key);
  // Of a _Send or _Recv node.
  static StatusOr<Crossing> OfNode(const Node& node);

  Attrs ToAttrs() const;
  // What the keys of all iterations start with.
  std::string Prefix() const;
  // Outside all loops.
  std::string Key() const { return Prefix() + "0:0"; }

  std::string sender;
  uint64_t incarnation = 0;  // The sender's.
  std::string receiver;
  std::string name;
  bool is_clients = false;  // One end is the caller of the step, and no node.
};

// Tells the runs of a loop apart, in keys. Outside all loops it is zero.
uint64_t FrameId(uint64_t parent_id, uint64_t parent_iteration, std::string_view name);

// One step's, on one task. Thread-safe.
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
