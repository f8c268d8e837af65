// The encoding of tf.train.Example and SequenceExample, read in place. The generated classes would
// allocate for each feature, wanted or not. All results refer to the record's memory.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "headrace/base/status.h"
#include "headrace/tensor/tensor.h"

namespace headrace::example {

// The numbers are those of the fields of tf.train.Feature.
enum class ListKind : uint8_t { kNone = 0, kBytes = 1, kFloat = 2, kInt64 = 3 };

inline DType DTypeOf(ListKind kind) {
  if (kind == ListKind::kInt64) return DType::kInt64;
  return kind == ListKind::kFloat ? DType::kFloat32 : DType::kBytes;
}

struct Entry {
  std::string_view name;
  std::string_view value;    // A Feature, or a FeatureList if it is in a sequence.
  bool in_sequence = false;  // Otherwise it is among the features, or the context.
};

struct Values {
  size_t Count(ListKind kind) const;
  // The memory of the floats or of the integers.
  std::string_view NumberBytes(ListKind kind) const;
  // Keeps the memory.
  void Shrink(ListKind kind, size_t count);

  std::vector<std::string_view> strings;
  std::vector<float> floats;
  std::vector<int64_t> integers;
};

inline constexpr size_t kEntriesMax = 1 << 20;

// Replaces `entries` with the record's, in order. Of two with one name, the later one counts.
// More than kEntriesMax are an error.
Status ListEntries(std::string_view record, std::vector<Entry>& entries);

// The Feature of each step of a FeatureList.
StatusOr<std::vector<std::string_view>> ListSteps(std::string_view feature_list);

// Appends a Feature's values to the list of their kind, which it returns.
StatusOr<ListKind> AppendValues(std::string_view feature, Values& values);

}  // namespace headrace::example
