// Ops on the parts of sparse and ragged tensors.
#include <algorithm>
#include <numeric>

#include "headrace/ops/families.h"
#include "headrace/ops/strided.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

Kernel SparseToDense(Setup& setup) {
  return Moving([needs_order = setup.attrs.Bool("validate_indices", true)](Call& call) {
    const Shape& listed = call.in(0).shape();
    HR_ASSIGN_OR_RETURN(const Ints indices, Ints::Of(call.in(0), "sparse_indices"));
    HR_ASSIGN_OR_RETURN(const Shape shape, ShapeIn(call.in(1), "output_shape"));
    const int64_t rank = std::ssize(shape);
    if (listed.size() > 2 || Count(listed, 1) != rank || rank == 0) {
      return InvalidArgument("indices of ", ShapeText(listed), " do not fit the shape ",
                             ShapeText(shape));
    }
    const int64_t count = Count(listed, 0, 1);
    const Tensor& values = call.in(2);
    if (!values.shape().empty()) HR_RETURN_IF_ERROR(CheckSameShape(values.shape(), {count}));
    HR_RETURN_IF_ERROR(CheckRank(call.in(3), 0, "default_value"));
    HR_ASSIGN_OR_RETURN(char* to, NewOutput(call, 0, values.dtype(), shape));
    const size_t size = ItemSize(values.dtype());
    Repeat(Items<char>(call.in(3)), size, Count(shape), to);
    for (int64_t i = 0, last = -1; i < count; ++i) {
      int64_t place = 0;
      for (int64_t axis = 0; axis < rank; ++axis) {
        const int64_t index = indices[i * rank + axis];
        if (index < 0 || index >= shape[axis]) {
          return InvalidArgument("indices[", i, "] is outside the shape ", ShapeText(shape));
        }
        place = place * shape[axis] + index;
      }
      if (needs_order && std::exchange(last, place) >= place) {
        return InvalidArgument("indices[", i, "] is repeated or out of order");
      }
      std::memcpy(to + place * size, Items<char>(values) + (values.shape().empty() ? 0 : i * size),
                  size);
    }
    return Status();
  });
}

// Where each row starts among the rows of the next axis, and where the last ends.
using Splits = std::vector<int64_t>;

StatusOr<Splits> SplitsIn(const Tensor& tensor) {
  HR_RETURN_IF_ERROR(CheckRank(tensor, 1, "row splits"));
  HR_ASSIGN_OR_RETURN(const Ints ints, Ints::Of(tensor, "row splits"));
  Splits splits(ints.size());
  for (int64_t i = 0; i < ints.size(); ++i) splits[i] = ints[i];
  if (!splits.empty() && splits[0] == 0 && std::ranges::is_sorted(splits)) return splits;
  return InvalidArgument("row splits must start at 0, and never fall");
}

StatusOr<Splits> SplitsOfRowIds(const Device& device, const Tensor& tensor, int64_t rows) {
  HR_RETURN_IF_ERROR(CheckRank(tensor, 1, "row ids"));
  HR_RETURN_IF_ERROR(CheckShape({rows}));
  HR_RETURN_IF_ERROR(CheckBytes(device, DType::kInt64, {rows}, rows * sizeof(int64_t)));
  HR_ASSIGN_OR_RETURN(const Ints ids, Ints::Below(tensor, rows, "row ids"));
  Splits splits(rows + 1);
  for (int64_t i = 0; i < ids.size(); ++i) {
    if (i > 0 && ids[i] < ids[i - 1]) return InvalidArgument("row ids must never fall");
    ++splits[ids[i] + 1];
  }
  std::partial_sum(splits.begin(), splits.end(), splits.begin());
  return splits;
}

// The shape of the smallest dense tensor that holds a ragged one. Checks that the parts agree.
StatusOr<Shape> BoundingShape(const std::vector<Splits>& levels, const Shape& values) {
  if (levels.empty() || values.empty()) return InvalidArgument("the tensor is not ragged");
  Shape shape = {std::ssize(levels[0]) - 1};
  for (size_t i = 0; i < levels.size(); ++i) {
    const Splits& splits = levels[i];
    const int64_t rows = i + 1 < levels.size() ? std::ssize(levels[i + 1]) - 1 : values[0];
    if (splits.back() != rows) {
      return InvalidArgument("the rows of axis ", i, " hold ", splits.back(), " items, not ", rows);
    }
    int64_t& longest = shape.emplace_back(0);
    for (size_t j = 1; j < splits.size(); ++j)
      longest = std::max(longest, splits[j] - splits[j - 1]);
  }
  shape = Joined(std::move(shape), Part(values, 1));
  HR_RETURN_IF_ERROR(CheckShape(shape));
  return shape;
}

// Visits the innermost ragged rows, as far as they lie within `limits`.
struct RowWalk {
  void Run() {
    index.resize(levels.size());
    Descend(0, 0, std::ssize(levels[0]) - 1);
  }

  void Descend(size_t axis, int64_t first, int64_t end) {
    const int64_t count = std::min(end - first, limits[axis]);
    if (axis == levels.size()) return visit(index, first, count);
    for (int64_t i = 0; i < count; ++i) {
      index[axis] = i;
      Descend(axis + 1, levels[axis][first + i], levels[axis][first + i + 1]);
    }
  }

  const std::vector<Splits>& levels;
  const Shape& limits;
  absl::FunctionRef<void(const Shape& index, int64_t first_value, int64_t count)> visit;
  Shape index;
};

// `kinds` says what each of the call's inputs from the fourth on is.
StatusOr<std::vector<Splits>> LevelsIn(const Call& call, const std::vector<std::string>& kinds) {
  std::vector<Splits> levels;
  int64_t rows = -1;
  for (size_t i = 0; i < kinds.size(); ++i) {
    const Tensor& part = call.in(3 + i);
    if (i == 0 && kinds[i] == "FIRST_DIM_SIZE") {
      HR_ASSIGN_OR_RETURN(rows, OneInt(part, "the number of rows"));
    } else if (kinds[i] == "ROW_SPLITS" || (i > 0 && kinds[i] == "VALUE_ROWIDS")) {
      HR_ASSIGN_OR_RETURN(Splits splits, kinds[i] == "ROW_SPLITS"
                                             ? SplitsIn(part)
                                             : SplitsOfRowIds(call.device, part, rows));
      rows = levels.emplace_back(std::move(splits)).back();
    } else {
      return InvalidArgument("row_partition_types[", i, "] must not be ", Quoted(kinds[i]));
    }
  }
  return levels;
}

// The call's first input asks for sizes. -1 leaves one, or all, as the rows need them.
Kernel RaggedToDense(Setup& setup) {
  const std::vector<std::string> kinds = setup.attrs.Strings("row_partition_types");
  if (std::ssize(kinds) != setup.attrs.Int("num_row_partition_tensors") ||
      kinds.size() > kRankMax) {
    setup.attrs.Refuse(InvalidArgument("the attr 'row_partition_types' must name each partition"));
  }
  return Moving([kinds](Call& call) {
    const Tensor& values = call.in(1);
    HR_ASSIGN_OR_RETURN(const std::vector<Splits> levels, LevelsIn(call, kinds));
    HR_ASSIGN_OR_RETURN(Shape shape, BoundingShape(levels, values.shape()));
    HR_ASSIGN_OR_RETURN(Shape wanted, FewInts(call.in(0), "the shape"));
    if (call.in(0).shape().empty() && wanted[0] == -1) wanted.assign(shape.size(), -1);
    const Shape item = Part(values.shape(), 1);
    if (wanted.size() != shape.size() || !Fits(item, Part(wanted, levels.size() + 1))) {
      return InvalidArgument("cannot pad a ragged ", ShapeText(shape), " to ", ShapeText(wanted));
    }
    for (size_t axis = 0; axis <= levels.size(); ++axis) {
      if (wanted[axis] != -1) shape[axis] = wanted[axis];
    }
    if (Broadcast(call.in(2).shape(), item) != StatusOr<Shape>(item)) {
      return InvalidArgument("a default of ", ShapeText(call.in(2).shape()), " does not fit ",
                             ShapeText(item));
    }
    HR_ASSIGN_OR_RETURN(char* to, NewOutput(call, 0, values.dtype(), shape));
    const size_t size = ItemSize(values.dtype());
    const Strides strides = DenseStrides(shape);
    CopyStrided(shape, size, Items<char>(call.in(2)),
                BroadcastStrides(call.in(2).shape(), shape.size()), to, strides);
    const size_t item_bytes = Count(item) * size;
    const auto copy = [&](const Shape& index, int64_t first, int64_t count) {
      const int64_t place =
          std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{});
      CopyBytes({Items<char>(values) + first * item_bytes, count * item_bytes}, to + place * size);
    };
    if (Count(shape) > 0) RowWalk{levels, shape, copy}.Run();
    return Status();
  });
}

Status RaggedToSparse(Call& call) {
  const Tensor& values = call.inputs.back().tensor();
  std::vector<Splits> levels(call.inputs.size() - 1);
  for (size_t i = 0; i < levels.size(); ++i) {
    HR_ASSIGN_OR_RETURN(levels[i], SplitsIn(call.in(i)));
  }
  HR_ASSIGN_OR_RETURN(const Shape shape, BoundingShape(levels, values.shape()));
  const int64_t rank = std::ssize(shape);
  HR_RETURN_IF_ERROR(NewOutput(call, 0, DType::kInt64, {Count(values), rank}).status());
  int64_t* to = Items<int64_t>(call.outputs[0].tensor());
  const Strides strides = DenseStrides(shape);
  const auto list = [&](const Shape& index, int64_t /*first*/, int64_t count) {
    for (int64_t i = 0; i < count * strides[index.size()]; ++i) {
      to = std::ranges::copy(index, to).out;
      for (size_t axis = index.size(); axis < shape.size(); ++axis) {
        *to++ = i / strides[axis] % shape[axis];
      }
    }
  };
  RowWalk{levels, shape, list}.Run();
  call.outputs[1] = Reshaped(values, {Count(values)});
  return SetInts(call, 2, Type::kInt64, {rank}, shape);
}

// A range for each start, limit and step. A scalar among them serves every row.
Kernel RaggedRange(Setup& setup) {
  return OnTensors([split_type = setup.attrs.TypeAt("Tsplits", Type::kInt64)](Call& call) {
    Shape shape;
    Ints ints[3];
    for (size_t i = 0; i < 3; ++i) {
      HR_ASSIGN_OR_RETURN(ints[i], Ints::Of(call.in(i), "a range"));
      if (call.in(i).shape().empty()) continue;
      HR_RETURN_IF_ERROR(CheckRank(call.in(i), 1, "a range's input"));
      if (shape.empty()) shape = call.in(i).shape();
      HR_RETURN_IF_ERROR(CheckSameShape(shape, call.in(i).shape()));
    }
    Splits splits = {0};
    std::vector<int64_t> values;
    for (int64_t row = 0; row < Count(shape); ++row) {
      const auto at = [&](size_t input) { return ints[input][ints[input].size() == 1 ? 0 : row]; };
      const int64_t step = at(2);
      if (step == 0) return InvalidArgument("a range's step must not be 0");
      const __int128_t span = __int128_t{at(1)} - at(0);
      const auto count = static_cast<int64_t>(
          std::clamp<__int128_t>((span + step - (step > 0 ? 1 : -1)) / step, 0, INT64_MAX / 16));
      const int64_t total = splits.emplace_back(splits.back() + count);
      HR_RETURN_IF_ERROR(CheckBytes(call.device, DType::kInt64, {total}, total * sizeof(int64_t)));
      for (int64_t i = 0; i < count; ++i) values.push_back(at(0) + i * step);
    }
    HR_RETURN_IF_ERROR(SetInts(call, 0, split_type, {std::ssize(splits)}, splits));
    return SetInts(call, 1, call.inputs[0].type(), {std::ssize(values)}, values);
  });
}

}  // namespace

constinit const OpTable kRaggedOps = {
    {"SparseToDense(sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, "
     "default_value: T) -> (dense: T)",
     SparseToDense},
    {"RaggedTensorToTensor(shape: Tshape, values: T, default_value: T, "
     "row_partition_tensors: num_row_partition_tensors * Tindex) -> (result: T)",
     RaggedToDense},
    {"RaggedTensorToSparse(rt_nested_splits: RAGGED_RANK * Tsplits=int64, rt_dense_values: T) -> "
     "(sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64)",
     Mover<RaggedToSparse>},
    {"RaggedRange(starts: T=int32, limits: T, deltas: T) -> "
     "(rt_nested_splits: Tsplits=int64, rt_dense_values: T)",
     RaggedRange},
};

}  // namespace headrace::ops
