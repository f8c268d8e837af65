// Runs the graph of a tf.data pipeline as a source of ours.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <utility>

#include "headrace/compat/tf_data/importer/counts.h"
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
  static constexpr int64_t kInfinite = importer::kInfinite;
  static constexpr int64_t kUnknown = importer::kUnknown;
  static constexpr uint64_t kAnyParts = importer::kAnyParts;

  // The most splits that are of use, at least 1, or why the policy cannot apply. kAnyParts where
  // the data sets no limit, as under OFF.
  StatusOr<uint64_t> PartsMax(v1::Division::Sharding sharding) const;

  int64_t cardinality = kUnknown;  // Of the whole pipeline.
  bool compressed = false;         // Whether the graph ends in a compressing map.
  // Whether, under DYNAMIC, what it gives depends on the number of parts: each counts for itself,
  // drops a remainder, or keeps its first share for ever in a cache or an inner repeat. The result
  // is then stock's only with as many parts as stock would have workers.
  bool counts_in_each_part = false;
  std::map<v1::Division::Sharding, StatusOr<uint64_t>> parts_max;
};

// Checks a serialized GraphDef and runs none of it. InvalidArgument if it is malformed or past a
// limit. Unimplemented names all that is not supported. With `files`, PermissionDenied for a
// constant file name outside them.
StatusOr<GraphFacts> Inspect(std::string_view graph_def, const DataRoot* files);

}  // namespace headrace::compat
