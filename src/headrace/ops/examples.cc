// The op that parses tf.train.Example records.
#include <algorithm>

#include "headrace/formats/example/columns.h"
#include "headrace/ops/families.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"
#include "headrace/tensor/pad.h"

namespace headrace::ops {
namespace {

using example::Column;
using example::ListKind;

constexpr size_t kFirstKeys = 2;     // The inputs with the sparse, dense and ragged keys.
constexpr size_t kFirstDefault = 5;  // The input with the first dense feature's default.

ListKind ListKindOf(Type type) {
  if (type == Type::kString) return ListKind::kBytes;
  if (type == Type::kFloat32) return ListKind::kFloat;
  return type == Type::kInt64 ? ListKind::kInt64 : ListKind::kNone;
}

void AppendItems(const Tensor& tensor, example::Values& values) {
  const auto append = [&](auto& list, const auto* items) {
    list.insert(list.end(), items, items + Count(tensor));
  };
  if (tensor.dtype() == DType::kFloat32) return append(values.floats, Items<float>(tensor));
  if (tensor.dtype() == DType::kInt64) return append(values.integers, Items<int64_t>(tensor));
  append(values.strings, tensor.strings().data());
}

// With a fixed shape, `fill` is the default, or is empty if the feature is required. With any
// length, it is the one value that pads the shorter records.
Status MakeDense(const Call& call, const Shape& shape, const Tensor& fill, Column& column) {
  column.shape = shape;
  const bool any_length = column.any_length();
  if (any_length ? Count(fill) != 1 : Count(fill) > 0 && fill.shape() != shape) {
    return InvalidArgument("the default of ", Quoted(column.name), " has the shape ",
                           ShapeText(fill.shape()), ", not ", any_length ? "[]" : ShapeText(shape));
  }
  if (any_length || Count(shape) == 0) return {};
  column.append_default = nullptr;
  if (Count(fill) == 0) return {};
  column.append_default = [&fill](example::Values& values) { AppendItems(fill, values); };
  // Every record may take the default, so a small input can stand for a huge result.
  const Shape all = Joined(call.in(0).shape(), shape);
  const size_t item_bytes = IsString(fill.dtype()) ? sizeof(std::string) : ItemSize(fill.dtype());
  HR_RETURN_IF_ERROR(CheckShape(all));
  return CheckBytes(call.device, fill.dtype(), all, Count(all) * item_bytes);
}

Status AddRecords(const Call& call, example::Columns& columns) {
  const std::span<const std::string> records = call.in(0).strings();
  const std::span<const std::string> names = call.in(1).strings();
  const Shape table = {std::ssize(records), std::ssize(columns.columns())};
  HR_RETURN_IF_ERROR(CheckBytes(call.device, DType::kInt64, table, Count(table) * sizeof(int64_t)));
  for (size_t row = 0; row < records.size(); ++row) {
    const Status status = columns.Add(records[row]);
    if (status.ok()) continue;
    if (row < names.size()) return WithContext(status, "record " + Quoted(names[row]));
    return WithContext(status,
                       call.in(0).shape().empty() ? "the record" : absl::StrCat("record ", row));
  }
  return {};
}

int64_t LongestRecord(const Column& column) {
  size_t longest = 0;
  for (size_t i = 0; i < column.ends.size(); ++i) longest = std::max(longest, column.Length(i));
  return static_cast<int64_t>(longest);
}

// All of the column's values. Without a `shape`, as a vector.
StatusOr<Tensor> ValuesOf(const Device& device, const Column& column, PartialShape shape = {}) {
  if (!shape) shape = Shape{static_cast<int64_t>(column.values.Count(column.kind))};
  if (column.kind == ListKind::kBytes) return StringsOf(device, *shape, column.values.strings);
  HR_ASSIGN_OR_RETURN(Tensor all, NewTensor(device, example::DTypeOf(column.kind), *shape));
  CopyBytes(column.values.NumberBytes(column.kind), Items<char>(all));
  return all;
}

StatusOr<Tensor> DenseValues(const Call& call, const Column& column, const Tensor& fill) {
  const Shape& batch = call.in(0).shape();
  Shape shape = Joined(batch, column.shape);
  if (!column.any_length()) return ValuesOf(call.device, column, shape);
  const int64_t width = LongestRecord(column);
  shape[batch.size()] = width / std::max<int64_t>(static_cast<int64_t>(column.unit), 1);
  if (column.kind == ListKind::kBytes) {
    HR_RETURN_IF_ERROR(CheckShape(shape));
    HR_RETURN_IF_ERROR(
        CheckBytes(call.device, DType::kBytes, shape, Count(shape) * sizeof(std::string)));
    std::vector<std::string_view> items(Count(shape), fill.strings()[0]);
    for (size_t row = 0; row < column.ends.size(); ++row) {
      std::copy_n(column.values.strings.data() + column.Start(row), column.Length(row),
                  items.data() + row * width);
    }
    return StringsOf(call.device, std::move(shape), items);
  }
  HR_ASSIGN_OR_RETURN(Tensor padded, NewTensor(call.device, fill.dtype(), std::move(shape)));
  FillWith(padded.data(), fill.data().view());
  const std::string_view numbers = column.values.NumberBytes(column.kind);
  const size_t size = ItemSize(fill.dtype());
  for (size_t row = 0; row < column.ends.size(); ++row) {
    CopyBytes(numbers.substr(column.Start(row) * size, column.Length(row) * size),
              Items<char>(padded) + row * width * size);
  }
  return padded;
}

class ExampleParser {
 public:
  explicit ExampleParser(AttrReader& attrs);
  Status operator()(Call& call) const;

 private:
  StatusOr<example::Columns> ColumnsFor(const Call& call) const;
  Status SetSparse(Call& call, size_t index, const Column& column) const;

  std::vector<Type> types_[3];  // Of the sparse, dense and ragged features.
  std::vector<Type> split_types_;
  std::vector<Shape> dense_shapes_;
};

ExampleParser::ExampleParser(AttrReader& attrs)
    : types_{attrs.Types("sparse_types"), attrs.Types("Tdense"), attrs.Types("ragged_value_types")},
      split_types_(attrs.Types("ragged_split_types")) {
  for (const PartialShape& shape : attrs.Shapes("dense_shapes")) {
    const Shape& sizes = dense_shapes_.emplace_back(shape.value_or(Shape()));
    const bool any_length = !sizes.empty() && sizes[0] == -1;
    if (!shape || !CheckShape(Part(sizes, any_length ? 1 : 0)).ok()) {
      attrs.Refuse(InvalidArgument("a feature cannot have the shape ", Describe(shape)));
    }
  }
  if (attrs.Int("num_sparse") != std::ssize(types_[0]) ||
      dense_shapes_.size() != types_[1].size() || split_types_.size() != types_[2].size()) {
    attrs.Refuse(InvalidArgument("the attrs disagree on the number of features"));
  }
  for (const std::vector<Type>& types : types_) {
    for (const Type type : types) {
      if (ListKindOf(type) != ListKind::kNone) continue;
      attrs.Refuse(InvalidArgument("a feature is string, float32 or int64, not ", TypeName(type)));
    }
  }
}

StatusOr<example::Columns> ExampleParser::ColumnsFor(const Call& call) const {
  example::Columns columns;
  for (size_t group = 0; group < std::size(types_); ++group) {
    const std::span<const std::string> keys = call.in(kFirstKeys + group).strings();
    if (keys.size() != types_[group].size()) {
      return InvalidArgument("there are ", keys.size(), " keys for ", types_[group].size(),
                             " features");
    }
    for (size_t i = 0; i < keys.size(); ++i) {
      Column column{.name = keys[i],
                    .kind = ListKindOf(types_[group][i]),
                    .shape = {-1},
                    .append_default = [](example::Values&) {}};  // A missing list is empty.
      if (group == 1) {
        HR_RETURN_IF_ERROR(MakeDense(call, dense_shapes_[i], call.in(kFirstDefault + i), column));
      }
      HR_RETURN_IF_ERROR(columns.AddColumn(std::move(column)));
    }
  }
  return columns;
}

Status ExampleParser::SetSparse(Call& call, size_t index, const Column& column) const {
  const size_t count = types_[0].size();
  const Shape shape = Joined(call.in(0).shape(), {LongestRecord(column)});
  const int64_t rank = std::ssize(shape);
  HR_ASSIGN_OR_RETURN(const Tensor values, ValuesOf(call.device, column));
  call.outputs[count + index] = values;
  HR_RETURN_IF_ERROR(NewOutput(call, index, DType::kInt64, {Count(values), rank}).status());
  uint64_t* to = Items<uint64_t>(call.outputs[index].tensor());
  for (size_t row = 0; row < column.ends.size(); ++row) {
    for (size_t place = 0; place < column.Length(row); ++place) {
      if (rank == 2) *to++ = row;
      *to++ = place;
    }
  }
  return SetInts(call, 2 * count + index, Type::kInt64, {rank}, shape);
}

Status ExampleParser::operator()(Call& call) const {
  if (const Shape& batch = call.in(0).shape(); batch.size() > 1) {
    return InvalidArgument("the records must be a scalar or a vector, not ", ShapeText(batch));
  }
  HR_ASSIGN_OR_RETURN(example::Columns columns, ColumnsFor(call));
  HR_RETURN_IF_ERROR(AsBadArgument(AddRecords(call, columns)));
  const Column* column = columns.columns().data();
  for (size_t i = 0; i < types_[0].size(); ++i) HR_RETURN_IF_ERROR(SetSparse(call, i, *column++));
  size_t output = 3 * types_[0].size();
  for (size_t i = 0; i < dense_shapes_.size(); ++i) {
    HR_RETURN_IF_ERROR(
        SetOutput(call, output++, DenseValues(call, *column++, call.in(kFirstDefault + i))));
  }
  for (const Type type : split_types_) {
    std::vector<int64_t> splits = {0};
    splits.insert(splits.end(), column->ends.begin(), column->ends.end());
    HR_RETURN_IF_ERROR(
        SetInts(call, output + split_types_.size(), type, {std::ssize(splits)}, splits));
    HR_RETURN_IF_ERROR(SetOutput(call, output++, ValuesOf(call.device, *column++)));
  }
  return {};
}

Kernel ParseExample(Setup& setup) { return OnTensors(ExampleParser(setup.attrs)); }

}  // namespace

constinit const OpTable kExampleOps = {
    {"ParseExampleV2(serialized: string, names: string, sparse_keys: string, dense_keys: string, "
     "ragged_keys: string, dense_defaults: list Tdense) -> (sparse_indices: num_sparse * int64, "
     "sparse_values: list sparse_types, sparse_shapes: num_sparse * int64, "
     "dense_values: list Tdense, ragged_values: list ragged_value_types, "
     "ragged_row_splits: list ragged_split_types)",
     ParseExample},
};

}  // namespace headrace::ops
