// The settings of pack that say what a row holds.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "headrace/pipeline/registry.h"

namespace headrace {

inline constexpr char kPackName[] = "pack";

inline std::string NameField(const Key& key) { return "field " + DescribeKey(key); }

struct PackLayout {
  // An array that is copied from the documents.
  struct Field {
    Key key;
    std::optional<DType> dtype;  // None: that of the documents.
    double pad_value = 0;
    std::optional<double> first_value;  // Replaces the first value of each segment.
  };
  // An array that describes the row's segments.
  struct Added {
    enum class Kind { kSegmentIds, kPositions, kCuSeqlens, kMaxSeqlen };

    std::string name;
    Kind kind;
    DType dtype;
  };

  // Fails, naming the Python argument, unless the settings are valid.
  static StatusOr<PackLayout> From(const v1::Stage::Pack& pack);

  int64_t segments_max() const { return max_segments.value_or(length); }

  int64_t length = 1;
  std::optional<int64_t> max_segments;
  std::vector<Field> fields;  // At least one, and none twice.
  std::vector<Added> added;
};

}  // namespace headrace
