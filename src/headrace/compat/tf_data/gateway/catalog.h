#pragma once

#include <map>
#include <string>

#include "headrace/compat/tf_data/gateway/dataset.h"
#include "headrace/compat/tf_data/gateway/gateway_context.h"

namespace headrace::compat::tf_data {

// The registered datasets. Part of the gateway's state machine.
//
// A client may read a dataset hours after registering it, and never says that it is done. So one is
// dropped only when room is needed, and only if no user chose its name.
class Catalog {
 public:
  static constexpr size_t kDatasetsMax = 1 << 16;
  static constexpr size_t kBytesMax = size_t{1} << 30;

  // Borrows `grounds`.
  explicit Catalog(GatewayContext& context) : context_(context) {}

  // Returns its name. If that is taken, the earlier dataset stays, and must be alike.
  StatusOr<std::string> Register(Dataset dataset, TimePoint now);
  // Takes the name from any earlier dataset, which jobs that have begun go on reading.
  Status Replace(Dataset dataset, TimePoint now);
  StatusOr<const Dataset*> Find(const std::string& name, TimePoint now);

  // A dataset that is held stays, at the same address. Null if there is none with the id.
  const Dataset* Hold(int64_t id);
  void Release(int64_t id, TimePoint now);

  // In the order of their ids.
  void Restore(Dataset dataset, TimePoint now);
  void Snapshot(Records& records) const;

 private:
  struct Entry {
    Dataset dataset;
    size_t bytes = 0;
    size_t holds = 0;
    TimePoint used;
  };

  Status MakeRoom(size_t bytes, TimePoint now);
  void DropIfUnreachable(int64_t id);
  void Drop(int64_t id);

  GatewayContext& context_;
  std::map<int64_t, Entry> entries_;
  std::map<std::string, int64_t> ids_;  // By name.
  size_t bytes_ = 0;
};

// The record that takes back an earlier one.
std::string Dropped(int64_t id);

}  // namespace headrace::compat::tf_data
