// Collects chosen features from a run of tf.train.Example records, one column for each feature.
// Both the parse_example() stage and TensorFlow's ParseExampleV2 op are built on it.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "headrace/formats/example/wire.h"
#include "headrace/proto/formats.pb.h"
#include "headrace/tensor/tensor.h"

namespace headrace::example {

// Checks the types, shapes and defaults, and that no name comes twice.
Status Validate(std::span<const v1::ExampleFeature> features);

// One feature, and its values in the records that have been added.
struct Column {
  // Where a SequenceExample is searched. Its context holds features, and its feature lists hold a
  // feature for each step; the steps become the first axis.
  enum class Lookup { kContextOnly, kContextFirst, kFeatureListsFirst };

  bool any_length() const { return !shape.empty() && shape[0] == -1; }
  // The index in `values` at which a record's values start.
  size_t Start(size_t record) const { return record == 0 ? 0 : ends[record - 1]; }
  size_t Length(size_t record) const { return ends[record] - Start(record); }

  std::string_view name;
  ListKind kind = ListKind::kNone;
  Shape shape;           // In one record. The first size may be -1, for any length.
  bool is_text = false;  // Whether its strings must be UTF-8.
  Lookup lookup = Lookup::kContextOnly;
  // Appends the values for a record that lacks the feature. Null: the feature is required.
  std::function<void(Values&)> append_default;

  size_t unit = 1;  // The product of the sizes other than -1. Columns::AddColumn sets it.
  Values values;
  std::vector<size_t> ends;  // Of each record's values.
};

// Not thread-safe. Borrows the columns' names, and each record until Clear.
class Columns {
 public:
  Columns() = default;
  // Borrows the features, which must have passed Validate.
  explicit Columns(std::span<const v1::ExampleFeature> features);

  // Call it before the first Add. InvalidArgument if another column has the same name.
  Status AddColumn(Column column);
  // A DataError if a required feature is missing, or a feature has the wrong type or number of
  // values. After that, only Clear may be called.
  Status Add(std::string_view record);
  // Drops the records and keeps the memory.
  void Clear();

  std::span<const Column> columns() const { return columns_; }

 private:
  Status Append(Column& column, const Entry* entry) const;

  std::vector<Column> columns_;
  absl::flat_hash_map<absl::string_view, size_t> indices_;  // In columns_, by name.
  std::vector<Entry> entries_;                              // Of the last record.
  std::vector<const Entry*> found_;                         // For each column.
};

}  // namespace headrace::example
