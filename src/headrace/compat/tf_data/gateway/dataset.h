// A registered dataset, and the ordinary job of ours that it comes to.
#pragma once

#include <vector>

#include "headrace/compat/tf_data/gateway/wire.h"
#include "headrace/io/data_root.h"

namespace headrace::compat::tf_data {

inline constexpr size_t kDatasetBytesMax = size_t{256} << 20;

struct Dataset {
  // From a stock client's graph, which this checks; that may take a while. `files` may be null.
  static StatusOr<Dataset> Import(stock_data::RegisterRequest request, const DataRoot* files);
  // From a pipeline of our own.
  static StatusOr<Dataset> Publish(gateway::Dataset record, std::vector<Element> constants);

  // From and to the journal's form.
  static StatusOr<Dataset> Restore(gateway::Dataset stored);
  gateway::Dataset Store() const;

  size_t ByteSize() const;
  bool needs_python() const { return record.job().pipeline().has_host_code(); }

  // Into how many lanes to divide one copy, or why the request cannot be met. `asked` is zero
  // unless the operator has chosen a number.
  StatusOr<uint32_t> CountLanes(const stock_data::JobRequest& request, size_t workers,
                                uint32_t asked) const;
  // `seed` is for graphs, whose unseeded stages must differ in each run.
  v1::Job ToJob(const stock_data::JobRequest& request, uint32_t lanes, uint64_t seed) const;

  gateway::Dataset record;
  std::vector<Element> constants;
};

}  // namespace headrace::compat::tf_data
