// Ops that move rows by a tensor of indices.

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "headrace/ops/elementwise.h"
#include "headrace/ops/families.h"
#include "headrace/ops/shared.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

void CopyRow(const Tensor& from, int64_t from_row, const Tensor& to, int64_t to_row,
             size_t row_bytes) {
  CopyBytes({Items<char>(from) + from_row * row_bytes, row_bytes},
            Items<char>(to) + to_row * row_bytes);
}

// The shape of what `data` holds for each of `indices`.
StatusOr<Shape> RowShape(const Tensor& data, const Tensor& indices) {
  const size_t rank = indices.shape().size();
  if (Part(data.shape(), 0, rank) == indices.shape()) return Part(data.shape(), rank);
  return InvalidArgument("data of ", ShapeText(data.shape()),
                         " do not start with the indices' shape ", ShapeText(indices.shape()));
}

Status GatherRows(Call& call) {
  return SetOutput(call, 0, Gather(call.device, call.in(0), call.in(1), 0, 0));
}

Kernel GatherOnAxis(Setup& setup) {
  return OnTensors([batch_axes = setup.attrs.Int("batch_dims", 0)](Call& call) {
    HR_ASSIGN_OR_RETURN(const int64_t axis, OneInt(call.in(2), "the axis"));
    return SetOutput(call, 0, Gather(call.device, call.in(0), call.in(1), axis, batch_axes));
  });
}

// The last axis of the indices holds places on the first axes of the params.
Status GatherPlaces(Call& call) {
  const Shape& old = call.in(0).shape();
  const Shape& given = call.in(1).shape();
  if (old.empty() || given.empty() || given.back() > std::ssize(old)) {
    return InvalidArgument("indices of ", ShapeText(given), " do not fit ", ShapeText(old));
  }
  HR_ASSIGN_OR_RETURN(const Ints indices, Ints::Of(call.in(1), "indices"));
  const int64_t depth = given.back();
  const Shape places = Part(given, 0, given.size() - 1);
  const DType dtype = call.in(0).dtype();
  HR_RETURN_IF_ERROR(NewOutput(call, 0, dtype, Joined(places, Part(old, depth))).status());
  const size_t row_bytes = Count(old, depth) * ItemSize(dtype);
  if (depth == 0 && row_bytes == 0) return {};
  for (int64_t place = 0, count = Count(places); place < count; ++place) {
    int64_t row = 0;
    for (int64_t axis = 0; axis < depth; ++axis) {
      const int64_t index = indices[place * depth + axis];
      if (index < 0 || index >= old[axis]) {
        return InvalidArgument("indices[", place, ", ", axis, "] = ", index, " is not in [0, ",
                               old[axis], ")");
      }
      row = row * old[axis] + index;
    }
    CopyRow(call.in(0), row, call.outputs[0].tensor(), place, row_bytes);
  }
  return {};
}

Kernel GatherNd(Setup& setup) {
  const std::string policy = setup.attrs.String("bad_indices_policy", "");
  setup.attrs.Require(policy != "IGNORE", "bad_indices_policy", "ERROR");
  return Moving(GatherPlaces);
}

Status Partition(Call& call) {
  const Tensor& data = call.in(0);
  HR_ASSIGN_OR_RETURN(const Shape row, RowShape(data, call.in(1)));
  HR_ASSIGN_OR_RETURN(const Ints parts,
                      Ints::Below(call.in(1), std::ssize(call.outputs), "partitions"));
  Shape rows(call.outputs.size(), 0);
  for (int64_t i = 0; i < parts.size(); ++i) ++rows[parts[i]];
  for (size_t part = 0; part < rows.size(); ++part) {
    const Shape shape = Joined({std::exchange(rows[part], 0)}, row);
    HR_RETURN_IF_ERROR(NewOutput(call, part, data.dtype(), shape).status());
  }
  const size_t row_bytes = Count(row) * ItemSize(data.dtype());
  for (int64_t i = 0; i < parts.size(); ++i) {
    CopyRow(data, i, call.outputs[parts[i]].tensor(), rows[parts[i]]++, row_bytes);
  }
  return {};
}

// The last of equal indices wins, and a row that none names is zero.
Status Stitch(Call& call) {
  const size_t count = call.inputs.size() / 2;
  if (count == 0) return InvalidArgument("there is nothing to stitch");
  HR_ASSIGN_OR_RETURN(const Shape row, RowShape(call.in(count), call.in(0)));
  std::vector<Ints> lists;
  int64_t rows = 0;
  for (size_t part = 0; part < count; ++part) {
    HR_ASSIGN_OR_RETURN(const Shape other, RowShape(call.in(count + part), call.in(part)));
    HR_RETURN_IF_ERROR(CheckSameShape(row, other));
    HR_ASSIGN_OR_RETURN(const Ints indices, Ints::Below(call.in(part), INT32_MAX, "indices"));
    for (int64_t i = 0; i < indices.size(); ++i) rows = std::max(rows, indices[i] + 1);
    lists.push_back(indices);
  }
  const DType dtype = call.in(count).dtype();
  HR_RETURN_IF_ERROR(SetOutput(call, 0, Zeros(call.device, dtype, Joined({rows}, row))));
  const size_t row_bytes = Count(row) * ItemSize(dtype);
  for (size_t part = 0; part < count; ++part) {
    for (int64_t i = 0; i < lists[part].size(); ++i) {
      CopyRow(call.in(count + part), i, call.outputs[0].tensor(), lists[part][i], row_bytes);
    }
  }
  return {};
}

// Bytes that are the same for equal items. None for NaN, which equals nothing.
std::optional<std::string_view> KeyAt(const Tensor& tensor, size_t item_size, int64_t index) {
  if (item_size == 0) return tensor.strings()[index];
  const double real = tensor.dtype() == DType::kFloat32   ? Items<float>(tensor)[index]
                      : tensor.dtype() == DType::kFloat64 ? Items<double>(tensor)[index]
                                                          : 1;
  if (std::isnan(real)) return std::nullopt;
  if (real == 0) return "";  // It has two signs.
  return std::string_view(Items<char>(tensor) + index * item_size, item_size);
}

Kernel Unique(Setup& setup) {
  return OnTensors([type = setup.attrs.TypeAt("out_idx", Type::kInt32)](Call& call) {
    const Tensor& x = call.in(0);
    HR_RETURN_IF_ERROR(CheckRank(x, 1, "x"));
    HR_ASSIGN_OR_RETURN(const Tensor places, NewTensor(call.device, DType::kInt64, x.shape()));
    HR_ASSIGN_OR_RETURN(const Tensor firsts, NewTensor(call.device, DType::kInt64, x.shape()));
    const int64_t count = Count(x);
    const size_t item_size = ItemSize(x.dtype());
    absl::flat_hash_map<std::string_view, int64_t> seen(std::min<int64_t>(count, 1 << 16));
    int64_t found = 0;
    for (int64_t i = 0; i < count; ++i) {
      const std::optional<std::string_view> key = KeyAt(x, item_size, i);
      const int64_t place = key ? seen.try_emplace(*key, found).first->second : found;
      if (place == found) Items<int64_t>(firsts)[found++] = i;
      Items<int64_t>(places)[i] = place;
    }
    const Tensor picked(DType::kInt64, {found}, firsts.data().Slice(0, found * sizeof(int64_t)));
    HR_RETURN_IF_ERROR(SetOutput(call, 0, Gather(call.device, x, picked, 0, 0)));
    return SetInts(call, 1, type, x.shape(), std::span(Items<int64_t>(places), count));
  });
}

// A row with a negative id is dropped.
Status SumSegments(Call& call) {
  const Tensor& data = call.in(0);
  HR_ASSIGN_OR_RETURN(const Loop add, kSums.For(data.dtype()));
  HR_ASSIGN_OR_RETURN(const Shape row, RowShape(data, call.in(1)));
  HR_ASSIGN_OR_RETURN(const Ints ids, Ints::Of(call.in(1), "segment_ids"));
  HR_ASSIGN_OR_RETURN(const int64_t rows, OneInt(call.in(2), "num_segments"));
  HR_RETURN_IF_ERROR(SetOutput(call, 0, Zeros(call.device, data.dtype(), Joined({rows}, row))));
  const int64_t row_items = Count(row);
  const size_t row_bytes = row_items * ItemSize(data.dtype());
  for (int64_t i = 0; i < ids.size(); ++i) {
    if (ids[i] < 0) continue;
    if (ids[i] >= rows) {
      return InvalidArgument("segment_ids[", i, "] = ", ids[i], " is not in [0, ", rows, ")");
    }
    char* sum = Items<char>(call.outputs[0].tensor()) + ids[i] * row_bytes;
    add(sum, Items<char>(data) + i * row_bytes, sum, row_items);
  }
  return {};
}

}  // namespace

StatusOr<Tensor> Gather(const Device& device, const Tensor& params, const Tensor& indices,
                        int64_t axis, int64_t batch_axes) {
  if (IsString(params.dtype())) {
    HR_ASSIGN_OR_RETURN(Tensor addresses, Addresses(device, params));
    HR_ASSIGN_OR_RETURN(addresses, Gather(device, addresses, indices, axis, batch_axes));
    return StringsAt(device, addresses);
  }
  const Shape& old = params.shape();
  const int64_t batch = batch_axes < 0 ? batch_axes + std::ssize(indices.shape()) : batch_axes;
  HR_ASSIGN_OR_RETURN(const int64_t at, Axis(axis == 0 && batch > 0 ? batch : axis, old.size()));
  if (batch < 0 || batch > at || Part(old, 0, batch) != Part(indices.shape(), 0, batch)) {
    return InvalidArgument("cannot gather ", ShapeText(indices.shape()), " on the axis ", at,
                           " of ", ShapeText(old), " with batch_dims ", batch_axes);
  }
  HR_ASSIGN_OR_RETURN(const Ints rows, Ints::Below(indices, old[at], "indices"));
  const Shape shape =
      Joined(Joined(Part(old, 0, at), Part(indices.shape(), batch)), Part(old, at + 1));
  HR_ASSIGN_OR_RETURN(Tensor result, NewTensor(device, params.dtype(), shape));
  if (Count(result) == 0) return result;
  const size_t row_bytes = Count(old, at + 1) * ItemSize(params.dtype());
  const int64_t picks = Count(indices.shape(), batch);
  const int64_t tables_per_batch = Count(old, batch, at);
  for (int64_t table = 0, tables = Count(old, 0, at); table < tables; ++table) {
    const int64_t first = table / tables_per_batch * picks;
    for (int64_t i = 0; i < picks; ++i) {
      CopyRow(params, table * old[at] + rows[first + i], result, table * picks + i, row_bytes);
    }
  }
  return result;
}

constinit const OpTable kIndexingOps = {
    {"Gather(params: Tparams, indices: Tindices) -> (output: Tparams)", Plain<GatherRows>},
    {"GatherV2(params: Tparams, indices: Tindices, axis: Taxis) -> (output: Tparams)",
     GatherOnAxis},
    {"GatherNd(params: Tparams, indices: Tindices) -> (output: Tparams)", GatherNd},
    {"DynamicPartition(data: T, partitions: int32) -> (outputs: num_partitions * T)",
     Mover<Partition>},
    {"DynamicStitch(indices: N * int32, data: N * T) -> (merged: T)", Mover<Stitch>},
    {"ParallelDynamicStitch(indices: N * int32, data: N * T) -> (merged: T)", Mover<Stitch>},
    {"Unique(x: T) -> (y: T, idx: out_idx=int32)", Unique},
    {"UnsortedSegmentSum(data: T, segment_ids: Tindices, num_segments: Tnumsegments=int32) -> "
     "(output: T)",
     Widened<Plain<SumSegments>>},
};

}  // namespace headrace::ops
