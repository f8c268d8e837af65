#pragma once

#include <map>
#include <string>

#include "headrace/compat/tf_data/gateway/dataset.h"
#include "headrace/compat/tf_data/gateway/gateway_context.h"

namespace headrace::compat::tf_data {

// The registered datasets. Part of the gateway's state machine.
//
// A client may read a dataset hours after registering it, and never says that it is done. So a
// dataset is evicted only when room is needed, and never if a user chose its name.
class Catalog {
 public:
  static constexpr size_t kDatasetsMax = 1 << 16;
  static constexpr size_t kBytesMax = size_t{1} << 30;

  // Borrows `context`.
  explicit Catalog(GatewayContext& context) : context_(context) {}

  // Returns the dataset's name. If that is taken, the earlier dataset stays, and must be alike.
  StatusOr<std::string> Register(Dataset dataset, TimePoint now);
  // Registers the dataset in place of any with its name. Running jobs keep reading the earlier one.
  Status Replace(Dataset dataset, TimePoint now);
  StatusOr<const Dataset*> Find(const std::string& name, TimePoint now);

  // Keeps the dataset alive, at the same address, until Release. Null if no dataset has this id.
  const Dataset* Hold(int64_t id);
  void Release(int64_t id, TimePoint now);

  // For recovery. Datasets must be restored in the order of their ids.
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

// The journal record that deletes the dataset, job or iteration with this id.
std::string Dropped(int64_t id);

}  // namespace headrace::compat::tf_data
