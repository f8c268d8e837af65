// Gathering the wanted features of tf.train.Example records.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "headrace/formats/example/wire.h"
#include "headrace/proto/formats.pb.h"

namespace headrace::example {

// Checks the types, shapes and fills, and that no name comes twice.
Status Validate(std::span<const v1::ExampleFeature> features);

// One feature's values for a run of records.
struct Column {
  const v1::ExampleFeature& feature;
  ListKind kind = ListKind::kNone;
  bool any_length = false;  // Whether its first size is -1.
  size_t unit = 1;          // The product of its other sizes.
  Values values;
  std::vector<size_t> ends;  // Of each record's values.
};

// Not thread-safe. Borrows the features, which must be valid, and each record until Clear.
class Columns {
 public:
  explicit Columns(std::span<const v1::ExampleFeature> features);

  // A name is looked for among both the features and the feature lists; `in_sequence` chooses if it
  // is in both. The steps of a feature list are the first axis. A feature that is missing and has
  // no fill, or has the wrong type or count, is a DataError, after which only Clear may be called.
  Status Add(std::string_view record);
  // Keeps the memory.
  void Clear();

  std::span<const Column> columns() const { return columns_; }

 private:
  Status Append(Column& column, const Entry* entry) const;

  std::vector<Column> columns_;
  std::unordered_map<std::string_view, size_t> places_;  // In columns_, by name.
  std::vector<Entry> entries_;                           // Of the last record.
  std::vector<const Entry*> found_;                      // For each column.
};

}  // namespace headrace::example
