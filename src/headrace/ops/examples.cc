// The op that parses tf.train.Example records.
#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "headrace/formats/example/wire.h"
#include "headrace/ops/families.h"
#include "headrace/ops/strided.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

using example::ListKind;

constexpr size_t kFirstKeys = 2;     // The inputs with the sparse, dense and ragged keys.
constexpr size_t kFirstDefault = 5;  // The input with the first dense feature's default.

Type TypeOfList(ListKind kind) {
  if (kind == ListKind::kBytes) return Type::kString;
  return kind == ListKind::kFloat ? Type::kFloat32 : Type::kInt64;
}

// A dense feature's shape in one record.
struct Dense {
  Shape shape;
  bool any_length;  // Whether a first axis comes before `shape`, which is padded to the longest.
};

// One feature's values in all of a call's records.
struct Column {
  int64_t rows() const { return std::ssize(starts) - 1; }
  int64_t Length(int64_t row) const { return starts[row + 1] - starts[row]; }
  int64_t Longest() const {
    int64_t longest = 0;
    for (int64_t row = 0; row < rows(); ++row) longest = std::max(longest, Length(row));
    return longest;
  }
  const char* Numbers() const {
    return type == Type::kFloat32 ? reinterpret_cast<const char*>(values.floats.data())
                                  : reinterpret_cast<const char*>(values.integers.data());
  }

  std::string_view name;
  Type type;
  const Dense* dense = nullptr;
  const Tensor* fill = nullptr;  // For a dense one.
  example::Values values;
  std::vector<int64_t> starts = {0};  // Of each record's values, and their end.
  std::string_view feature;           // In the record that is being read. Empty if it has none.
};

Status CheckFill(const Column& column) {
  const Tensor& fill = *column.fill;
  if (column.dense->any_length ? Count(fill) == 1
                               : Count(fill) == 0 || fill.shape() == column.dense->shape) {
    return {};
  }
  return InvalidArgument("the default of ", Quoted(column.name), " has the shape ",
                         Text(fill.shape()), ", not ",
                         column.dense->any_length ? "[]" : Text(column.dense->shape));
}

Status AppendFeature(Column& column) {
  HR_ASSIGN_OR_RETURN(const ListKind kind,
                      example::AppendValues(std::exchange(column.feature, {}), column.values));
  const bool is_missing = kind == ListKind::kNone;
  if (!is_missing && TypeOfList(kind) != column.type) {
    return DataError("it is of ", TypeName(TypeOfList(kind)), ", not ", TypeName(column.type));
  }
  column.starts.push_back(is_missing ? column.starts.back()
                                     : static_cast<int64_t>(column.values.Count(kind)));
  if (!column.dense) return {};
  const int64_t count = column.Length(column.rows() - 1);
  const int64_t unit = Count(column.dense->shape);
  if (column.dense->any_length) {
    if (unit == 0 ? count == 0 : count % unit == 0) return {};
    return DataError("it has ", count, " values, which is not a multiple of ", unit);
  }
  if (count == unit || (is_missing && Count(*column.fill) > 0)) return {};
  if (is_missing) return DataError("it is missing, and has no default");
  return DataError("it has ", count, " values, not ", unit);
}

Status ReadRecords(const Call& call, std::span<Column> columns) {
  const std::span<const std::string> records = call.in(0).strings();
  const Shape table = {std::ssize(records), std::ssize(columns)};
  HR_RETURN_IF_ERROR(CheckBytes(call.device, DType::kInt64, table, Count(table) * sizeof(int64_t)));
  absl::flat_hash_map<absl::string_view, Column*> by_name(2 * columns.size());
  for (Column& column : columns) {
    if (!by_name.emplace(Piece(column.name), &column).second) {
      return InvalidArgument("the feature ", Quoted(column.name), " is asked for twice");
    }
  }
  std::vector<example::Entry> entries;
  for (size_t row = 0; row < records.size(); ++row) {
    const auto record = [&]() -> std::string {
      const std::span<const std::string> names = call.in(1).strings();
      if (row < names.size()) return "record " + Quoted(names[row]);
      return call.in(0).shape().empty() ? "the record" : absl::StrCat("record ", row);
    };
    if (const Status status = example::ListEntries(records[row], entries); !status.ok()) {
      return WithContext(status, record());
    }
    for (const example::Entry& entry : entries) {
      const auto found = by_name.find(Piece(entry.name));
      if (found != by_name.end() && !entry.in_sequence) found->second->feature = entry.value;
    }
    for (Column& column : columns) {
      if (const Status status = AppendFeature(column); !status.ok()) {
        return WithContext(status, "the feature " + Quoted(column.name) + " of " + record());
      }
    }
  }
  return {};
}

StatusOr<Tensor> FlatValues(const Device& device, const Column& column) {
  const Shape shape = {column.starts.back()};
  if (column.type == Type::kString) return StringsOf(device, shape, column.values.strings);
  HR_ASSIGN_OR_RETURN(Tensor flat, NewTensor(device, *DTypeOf(column.type), shape));
  CopyBytes({column.Numbers(), flat.data().size()}, Items<char>(flat));
  return flat;
}

// `width` is the number of items for each record.
StatusOr<Tensor> DenseStrings(const Device& device, const Column& column, Shape shape,
                              int64_t width) {
  const int64_t count = Count(shape);
  HR_RETURN_IF_ERROR(CheckBytes(device, DType::kBytes, shape, count * sizeof(std::string)));
  std::vector<std::string_view> items(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = i / width;
    const int64_t place = i % width;
    items[i] = place < column.Length(row)
                   ? column.values.strings[column.starts[row] + place]
                   : column.fill->strings()[column.dense->any_length ? 0 : place];
  }
  return StringsOf(device, std::move(shape), items);
}

StatusOr<Tensor> DenseValues(const Device& device, const Column& column, const Shape& batch) {
  const Dense& dense = *column.dense;
  Shape shape = batch;
  if (dense.any_length)
    shape.push_back(column.Longest() / std::max<int64_t>(Count(dense.shape), 1));
  shape = Joined(std::move(shape), dense.shape);
  HR_RETURN_IF_ERROR(CheckShape(shape));
  const int64_t width = Count(shape, batch.size());
  if (column.type == Type::kString) return DenseStrings(device, column, std::move(shape), width);
  HR_ASSIGN_OR_RETURN(Tensor result, NewTensor(device, column.fill->dtype(), std::move(shape)));
  const size_t item_size = ItemSize(result.dtype());
  for (int64_t row = 0; row < column.rows(); ++row) {
    const int64_t length = column.Length(row);
    char* to = Items<char>(result) + row * width * item_size;
    CopyBytes({column.Numbers() + column.starts[row] * item_size, length * item_size}, to);
    if (dense.any_length) {
      Repeat(Items<char>(*column.fill), item_size, width - length, to + length * item_size);
    } else if (length < width) {
      CopyBytes(column.fill->data().view(), to);
    }
  }
  return result;
}

class Parser {
 public:
  explicit Parser(AttrReader& attrs);
  Status operator()(Call& call) const;

 private:
  StatusOr<std::vector<Column>> ColumnsFor(const Call& call) const;
  Status SetSparse(Call& call, size_t index, const Column& column) const;

  std::vector<Type> types_[3];  // Of the sparse, dense and ragged features.
  std::vector<Type> split_types_;
  std::vector<Dense> dense_;
};

Parser::Parser(AttrReader& attrs)
    : types_{attrs.Types("sparse_types"), attrs.Types("Tdense"), attrs.Types("ragged_value_types")},
      split_types_(attrs.Types("ragged_split_types")) {
  for (const PartialShape& shape : attrs.Shapes("dense_shapes")) {
    const bool any_length = shape && !shape->empty() && shape->front() == -1;
    dense_.push_back({shape ? Part(*shape, any_length ? 1 : 0) : Shape{-1}, any_length});
    if (!CheckShape(dense_.back().shape).ok()) {
      attrs.Refuse(InvalidArgument("a feature cannot have the shape ", Describe(shape)));
    }
  }
  if (attrs.Int("num_sparse") != std::ssize(types_[0]) || dense_.size() != types_[1].size() ||
      split_types_.size() != types_[2].size()) {
    attrs.Refuse(InvalidArgument("the attrs disagree on the number of features"));
  }
  for (const std::vector<Type>& types : types_) {
    for (const Type type : types) {
      if (type == Type::kString || type == Type::kFloat32 || type == Type::kInt64) continue;
      attrs.Refuse(InvalidArgument("a feature is string, float32 or int64, not ", TypeName(type)));
    }
  }
}

StatusOr<std::vector<Column>> Parser::ColumnsFor(const Call& call) const {
  std::vector<Column> columns;
  for (size_t group = 0; group < std::size(types_); ++group) {
    const std::span<const std::string> keys = call.in(kFirstKeys + group).strings();
    if (keys.size() != types_[group].size()) {
      return InvalidArgument("there are ", keys.size(), " keys for ", types_[group].size(),
                             " features");
    }
    for (size_t i = 0; i < keys.size(); ++i) {
      Column& column = columns.emplace_back(Column{.name = keys[i], .type = types_[group][i]});
      if (group != 1) continue;
      column.dense = &dense_[i];
      column.fill = &call.in(kFirstDefault + i);
      HR_RETURN_IF_ERROR(CheckFill(column));
    }
  }
  return columns;
}

Status Parser::SetSparse(Call& call, size_t index, const Column& column) const {
  const size_t count = types_[0].size();
  const Shape shape = Joined(call.in(0).shape(), {column.Longest()});
  const int64_t rank = std::ssize(shape);
  HR_RETURN_IF_ERROR(NewOutput(call, index, DType::kInt64, {column.starts.back(), rank}).status());
  int64_t* to = Items<int64_t>(call.outputs[index].tensor());
  for (int64_t row = 0; row < column.rows(); ++row) {
    for (int64_t place = 0; place < column.Length(row); ++place) {
      if (rank == 2) *to++ = row;
      *to++ = place;
    }
  }
  HR_RETURN_IF_ERROR(SetOutput(call, count + index, FlatValues(call.device, column)));
  return SetInts(call, 2 * count + index, Type::kInt64, {rank}, shape);
}

Status Parser::operator()(Call& call) const {
  const Shape& batch = call.in(0).shape();
  if (batch.size() > 1) {
    return InvalidArgument("the records must be a scalar or a vector, not ", Text(batch));
  }
  HR_ASSIGN_OR_RETURN(std::vector<Column> columns, ColumnsFor(call));
  HR_RETURN_IF_ERROR(AsBadArgument(ReadRecords(call, columns)));
  const Column* column = columns.data();
  for (size_t i = 0; i < types_[0].size(); ++i) HR_RETURN_IF_ERROR(SetSparse(call, i, *column++));
  size_t output = 3 * types_[0].size();
  for (size_t i = 0; i < dense_.size(); ++i) {
    HR_RETURN_IF_ERROR(SetOutput(call, output++, DenseValues(call.device, *column++, batch)));
  }
  for (const Type type : split_types_) {
    HR_RETURN_IF_ERROR(
        SetInts(call, output + split_types_.size(), type, {column->rows() + 1}, column->starts));
    HR_RETURN_IF_ERROR(SetOutput(call, output++, FlatValues(call.device, *column++)));
  }
  return {};
}

Kernel ParseExample(Setup& setup) { return OnTensors(Parser(setup.attrs)); }

constexpr OpSpec kExampleOps[] = {
    {"ParseExampleV2(serialized: string, names: string, sparse_keys: string, dense_keys: string, "
     "ragged_keys: string, dense_defaults: list Tdense) -> (sparse_indices: num_sparse * int64, "
     "sparse_values: list sparse_types, sparse_shapes: num_sparse * int64, "
     "dense_values: list Tdense, ragged_values: list ragged_value_types, "
     "ragged_row_splits: list ragged_split_types)",
     ParseExample},
};

}  // namespace

std::span<const OpSpec> ExampleOps() { return kExampleOps; }

}  // namespace headrace::ops
