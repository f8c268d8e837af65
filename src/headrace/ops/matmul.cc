// Products of matrices.

#include <algorithm>

#include "headrace/ops/families.h"
#include "headrace/ops/shared.h"
#include "headrace/ops/simd.h"
#include "headrace/ops/strided.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

// In multiplications. Less is done before another thread has woken.
constexpr int64_t kPieceWorkMin = 1 << 22;

template <typename T>
int64_t OffsetOf(const Matrix<T>& matrix, int64_t row, int64_t column) {
  return matrix.is_transposed ? column * matrix.stride + row : row * matrix.stride + column;
}

template <typename T>
void MultiplyPiece(const Product<T>& p) {
  if constexpr (std::is_floating_point_v<T>) {
    Simd<T>().multiply(p);
  } else {
    for (int64_t row = 0; row < p.rows; ++row) {
      for (int64_t column = 0; column < p.columns; ++column) {
        T sum = 0;
        for (int64_t i = 0; i < p.depth; ++i) {
          sum += p.a.items[OffsetOf(p.a, row, i)] * p.b.items[OffsetOf(p.b, i, column)];
        }
        p.product.items[OffsetOf(p.product, row, column)] = sum;
      }
    }
  }
}

// Each piece reads all of one operand, so the cut goes through the larger one.
template <typename T>
Status Multiply(const Device& device, const Product<T>& whole) {
  const bool by_rows = whole.rows >= whole.columns;
  const int64_t work_each = whole.depth * std::min(whole.rows, whole.columns);
  return ParallelRanges(device, std::max(whole.rows, whole.columns),
                        std::max<int64_t>(32, kPieceWorkMin / work_each),
                        [&](int64_t begin, int64_t end) {
                          const int64_t row = by_rows ? begin : 0;
                          const int64_t column = by_rows ? 0 : begin;
                          Product<T> piece = whole;
                          (by_rows ? piece.rows : piece.columns) = end - begin;
                          piece.a.items += OffsetOf(whole.a, row, 0);
                          piece.b.items += OffsetOf(whole.b, 0, column);
                          piece.product.items += OffsetOf(whole.product, row, column);
                          MultiplyPiece(piece);
                        });
}

// The last two axes hold the matrices, and the others are broadcast.
StatusOr<Tensor> BatchMatMul(const Device& device, const Tensor& a, const Tensor& b,
                             Transposes transposes) {
  if (a.shape().size() < 2 || b.shape().size() < 2) {
    return InvalidArgument("these are not matrices, ", ShapeText(a.shape()), " x ",
                           ShapeText(b.shape()));
  }
  const Shape a_batch = Part(a.shape(), 0, a.shape().size() - 2);
  const Shape b_batch = Part(b.shape(), 0, b.shape().size() - 2);
  const int64_t* a_sizes = a.shape().end() - 2;
  const int64_t* b_sizes = b.shape().end() - 2;
  const int64_t rows = a_sizes[transposes.a ? 1 : 0];
  const int64_t depth = a_sizes[transposes.a ? 0 : 1];
  const int64_t columns = b_sizes[transposes.b ? 0 : 1];
  if (depth != b_sizes[transposes.b ? 1 : 0]) {
    return InvalidArgument("inner sizes differ, ", ShapeText(a.shape()),
                           transposes.a ? " transposed" : "", " x ", ShapeText(b.shape()),
                           transposes.b ? " transposed" : "");
  }
  HR_ASSIGN_OR_RETURN(const Shape batch, Broadcast(a_batch, b_batch));
  const Shape shape = Joined(batch, {rows, columns});
  if (depth == 0) return Zeros(device, a.dtype(), shape);
  HR_ASSIGN_OR_RETURN(Tensor result, NewTensor(device, a.dtype(), shape));
  if (Count(result) == 0) return result;
  const auto multiply = [&](int64_t index, int64_t a_index, int64_t b_index) {
    return ForNumber(a.dtype(), [&]<typename T>(T) {
      return Multiply<T>(device,
                         {.rows = rows,
                          .columns = columns,
                          .depth = depth,
                          .a = {Items<T>(a) + a_index * rows * depth, a_sizes[1], transposes.a},
                          .b = {Items<T>(b) + b_index * depth * columns, b_sizes[1], transposes.b},
                          .product = {Items<T>(result) + index * rows * columns, columns, false}});
    });
  };
  HR_RETURN_IF_ERROR(ForEachBroadcast(batch, a_batch, b_batch, multiply));
  return result;
}

Kernel Single(Setup& setup) {
  return OnTensors([transposes = Transposes::Of(setup.attrs)](Call& call) {
    return SetOutput(call, 0, MatMul(call.device, call.in(0), call.in(1), transposes));
  });
}

Kernel Batched(Setup& setup) {
  const Transposes transposes{setup.attrs.Bool("adj_x", false), setup.attrs.Bool("adj_y", false)};
  return OnTensors([transposes](Call& call) {
    return SetOutput(call, 0, BatchMatMul(call.device, call.in(0), call.in(1), transposes));
  });
}

}  // namespace

Transposes Transposes::Of(AttrReader& attrs) {
  return {attrs.Bool("transpose_a", false), attrs.Bool("transpose_b", false)};
}

StatusOr<Tensor> MatMul(const Device& device, const Tensor& a, const Tensor& b,
                        Transposes transposes) {
  HR_RETURN_IF_ERROR(CheckRank(a, 2, "a"));
  HR_RETURN_IF_ERROR(CheckRank(b, 2, "b"));
  return BatchMatMul(device, a, b, transposes);
}

constinit const OpTable kMatrixOps = {
    {"MatMul(a: T, b: T) -> (product: T)", Widened<Single>},
    {"BatchMatMulV2(x: T, y: T) -> (output: T)", Widened<Batched>},
};

}  // namespace headrace::ops
