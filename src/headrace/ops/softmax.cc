// Softmax over the last axis, and its cross entropy.
#include <algorithm>
#include <cmath>

#include "headrace/ops/families.h"
#include "headrace/ops/simd.h"
#include "headrace/ops/strided.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

// One row's softmax.
template <typename T>
struct Row {
  // Writes the probabilities to `result`.
  Row(const T* items, int64_t classes, T* result) : logits(items) {
    if (classes == 0) return;
    const T top = largest = *std::max_element(items, items + classes);  // So exp cannot overflow.
#pragma omp simd
    for (int64_t i = 0; i < classes; ++i) result[i] = items[i] - top;
    Simd<T>().exp(result, result, classes);
    T sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < classes; ++i) sum += result[i];
#pragma omp simd
    for (int64_t i = 0; i < classes; ++i) result[i] /= sum;
    log_sum = std::log(sum);
  }

  T LogProbability(int64_t index) const { return logits[index] - largest - log_sum; }

  const T* logits;
  T largest = 0;
  T log_sum = 0;
};

template <bool kIsLog>
Status Softmax(Call& call) {
  const Tensor& logits = call.in(0);
  if (logits.shape().empty()) return InvalidArgument("the logits must not be a scalar");
  const int64_t classes = logits.shape().back();
  return ForReal(logits.dtype(), [&]<typename T>(T) {
    HR_ASSIGN_OR_RETURN(char* result, NewOutput(call, 0, logits.dtype(), logits.shape()));
    for (int64_t start = 0, count = Count(logits); start < count; start += classes) {
      T* to = reinterpret_cast<T*>(result) + start;
      const Row<T> row(Items<T>(logits) + start, classes, to);
      for (int64_t i = 0; kIsLog && i < classes; ++i) to[i] = row.LogProbability(i);
    }
    return Status();
  });
}

// loss_of(index, row, probabilities) also turns the probabilities into the gradient.
template <typename LossOf>
Status CrossEntropy(Call& call, const Tensor& logits, const LossOf& loss_of) {
  const int64_t rows = logits.shape()[0];
  const int64_t classes = logits.shape()[1];
  return ForReal(logits.dtype(), [&]<typename T>(T) {
    HR_ASSIGN_OR_RETURN(char* losses, NewOutput(call, 0, logits.dtype(), {rows}));
    HR_ASSIGN_OR_RETURN(char* gradients, NewOutput(call, 1, logits.dtype(), logits.shape()));
    for (int64_t index = 0; index < rows; ++index) {
      T* gradient = reinterpret_cast<T*>(gradients) + index * classes;
      const Row<T> row(Items<T>(logits) + index * classes, classes, gradient);
      reinterpret_cast<T*>(losses)[index] = loss_of(index, row, gradient);
    }
    return Status();
  });
}

Status DenseCrossEntropy(Call& call) {
  HR_ASSIGN_OR_RETURN(const Shape shape, Broadcast(call.in(0).shape(), call.in(1).shape()));
  if (IsString(call.in(0).dtype())) return Unsupported(call.in(0).dtype());
  HR_ASSIGN_OR_RETURN(const Tensor logits, Expand(call.device, call.in(0), shape));
  HR_ASSIGN_OR_RETURN(const Tensor labels, Expand(call.device, call.in(1), shape));
  HR_RETURN_IF_ERROR(CheckRank(logits, 2, "the logits"));
  const int64_t classes = shape[1];
  return CrossEntropy(call, logits, [&]<typename T>(int64_t index, const Row<T>& row, T* gradient) {
    const T* weights = Items<T>(labels) + index * classes;
    T loss = 0;
#pragma omp simd reduction(+ : loss)
    for (int64_t i = 0; i < classes; ++i) {
      loss += -weights[i] * row.LogProbability(i);
      gradient[i] -= weights[i];
    }
    return loss;
  });
}

Status SparseCrossEntropy(Call& call) {
  const Tensor& logits = call.in(0);
  HR_RETURN_IF_ERROR(CheckRank(logits, 2, "the logits"));
  if (call.in(1).shape() != Part(logits.shape(), 0, 1)) {
    return InvalidArgument("labels of ", ShapeText(call.in(1).shape()), " do not fit logits of ",
                           ShapeText(logits.shape()));
  }
  HR_ASSIGN_OR_RETURN(const Ints labels, Ints::Below(call.in(1), logits.shape()[1], "labels"));
  return CrossEntropy(call, logits, [&]<typename T>(int64_t index, const Row<T>& row, T* gradient) {
    gradient[labels[index]] -= 1;
    return -row.LogProbability(labels[index]);
  });
}

}  // namespace

constinit const OpTable kSoftmaxOps = {
    {"Softmax(logits: T) -> (softmax: T)", Widened<Plain<Softmax<false>>, Domain::kReals>},
    {"LogSoftmax(logits: T) -> (logsoftmax: T)", Widened<Plain<Softmax<true>>, Domain::kReals>},
    {"SoftmaxCrossEntropyWithLogits(features: T, labels: T) -> (loss: T, backprop: T)",
     Widened<Plain<DenseCrossEntropy>, Domain::kReals>},
    {"SparseSoftmaxCrossEntropyWithLogits(features: T, labels: Tlabels=int64) -> (loss: T, "
     "backprop: T)",
     Widened<Plain<SparseCrossEntropy>, Domain::kReals>},
};

}  // namespace headrace::ops
