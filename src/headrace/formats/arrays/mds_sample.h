// The samples of MosaicML's MDS shards. Errors do not name the file.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/proto/pipeline.pb.h"
#include "headrace/tensor/element.h"

namespace headrace::mds {

// A sample is the size (uint32) of each column whose encoding does not fix one, and then the
// columns' bytes. Thread-safe.
class SampleDecoder {
 public:
  // Fails if a column that is kept has an unknown encoding, or pickles that are not allowed.
  static StatusOr<SampleDecoder> Create(const v1::Source::Mds& mds);

  // A dict, whose blobs share the memory of `sample`.
  StatusOr<Element> Decode(const Buffer& sample) const;

  struct Column {
    std::string name;
    std::optional<uint64_t> size;
    // Null if the column is left out.
    StatusOr<Element> (*decode)(const Column&, const Buffer&) = nullptr;
    // Of numbers and arrays, unless each value has its own.
    std::optional<DType> dtype;
    std::optional<Shape> shape;
  };

 private:
  std::vector<Column> columns_;
};

}  // namespace headrace::mds
