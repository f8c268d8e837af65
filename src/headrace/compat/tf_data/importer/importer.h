// Runs the graph of a tf.data pipeline as a source of ours.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <utility>

#include "headrace/io/data_root.h"
#include "headrace/pipeline/registry.h"
#include "headrace/proto/pipeline.pb.h"

namespace headrace::compat {

// Split n of `source.length()` runs the whole tree as worker n would under the source's sharding.
// Each sample is a tuple of tensors, as it was before any compressing map. Files are opened only
// through `files`. The sources borrow nothing.
class GraphImporter final : public Importer {
 public:
  explicit GraphImporter(DataRoot files) : files_(std::move(files)) {}

  StatusOr<Source> Import(const v1::Source& source,
                          std::span<const Element> constants) const override;

 private:
  DataRoot files_;
};

struct GraphFacts {
  // TensorFlow's numbers for a cardinality.
  static constexpr int64_t kInfinite = -1;
  static constexpr int64_t kUnknown = -2;
  static constexpr uint64_t kAnyParts = UINT64_MAX;

  // How many parts can get data, at least 1, or why the policy cannot apply. For example, the
  // number of files under FILE. kAnyParts if the data sets no limit, as under OFF.
  StatusOr<uint64_t> PartsMax(v1::Division::Sharding sharding) const;

  int64_t cardinality = kUnknown;  // Of the whole pipeline.
  bool compressed = false;         // Whether the graph ends in a compressing map.
  // Whether the output under DYNAMIC depends on the number of parts. For example, take(10) gives 10
  // elements in each part. Dropping a remainder, repeating a cache and repeating inside a function
  // have that effect too. To match TensorFlow, there must then be one part for each worker.
  bool counts_in_each_part = false;
  std::map<v1::Division::Sharding, StatusOr<uint64_t>> parts_max;
};

// Checks a serialized GraphDef and runs none of it. InvalidArgument if it is malformed or past a
// limit. Unimplemented names all that is not supported. With `files`, PermissionDenied for a
// constant file name outside them.
StatusOr<GraphFacts> Inspect(std::string_view graph_def, const DataRoot* files);

}  // namespace headrace::compat
