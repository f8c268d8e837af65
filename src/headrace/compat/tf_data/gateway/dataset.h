// A registered dataset, and its translation into an ordinary Headrace job.
#pragma once

#include <vector>

#include "headrace/compat/tf_data/gateway/wire.h"
#include "headrace/io/data_root.h"

namespace headrace::compat::tf_data {

inline constexpr size_t kDatasetBytesMax = size_t{256} << 20;

struct Dataset {
  // From a stock client's graph. Checking the graph may take a while. `files` may be null.
  static StatusOr<Dataset> Import(stock_data::RegisterRequest request, const DataRoot* files);
  // From a Headrace pipeline that a user publishes.
  static StatusOr<Dataset> Publish(gateway::Dataset record, std::vector<Element> constants);

  // From and to the journal's form.
  static StatusOr<Dataset> Restore(gateway::Dataset stored);
  gateway::Dataset Store() const;

  size_t ByteSize() const;
  bool needs_python() const { return record.job().pipeline().has_host_code(); }

  // The number of lanes for one copy of the dataset, or why the request cannot be met. `asked` is
  // the operator's choice, or zero.
  StatusOr<uint32_t> CountLanes(const stock_data::JobRequest& request, size_t workers,
                                uint32_t asked) const;
  // `seed` is used only for graphs, whose unseeded random stages must differ in each run.
  v1::Job ToJob(const stock_data::JobRequest& request, uint32_t lanes, uint64_t seed) const;

  gateway::Dataset record;
  std::vector<Element> constants;
};

}  // namespace headrace::compat::tf_data
