// Random tensors. With a seed they are TensorFlow's, so the use of the counters must stay as it is.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "headrace/ops/families.h"
#include "headrace/ops/random_stream.h"
#include "headrace/ops/shared.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

constexpr uint64_t kBlocksPerItem = 256;  // What a run sets aside, whatever it uses.

// Fills the call's output.
using Draw = Status (*)(const Call&, const Tensor& output, Philox);

template <typename T>
std::span<T> All(const Tensor& tensor) {
  return {Items<T>(tensor), static_cast<size_t>(Count(tensor))};
}

Status DrawUniform(const Call& /*call*/, const Tensor& output, Philox source) {
  return ForReal(output.dtype(), [&]<typename T>(T) {
    for (T& item : All<T>(output)) item = source.Uniform<T>();
    return Status();
  });
}

template <typename T>
void FillNormal(std::span<T> items, Philox source, T bound) {
  for (size_t done = 0; done < items.size();) {
    for (const T value : source.Normals<T>()) {
      if (done < items.size() && std::abs(value) < bound) items[done++] = value;
    }
  }
}

Status DrawNormal(const Call& /*call*/, const Tensor& output, Philox source) {
  return ForReal(output.dtype(), [&]<typename T>(T) {
    FillNormal<T>(All<T>(output), source, INFINITY);
    return Status();
  });
}

// Each group of 16 bytes has counters of its own, as it may need any number of them.
Status DrawTruncated(const Call& /*call*/, const Tensor& output, Philox source) {
  return ForReal(output.dtype(), [&]<typename T>(T) {
    constexpr size_t kGroup = 16 / sizeof(T);
    const std::span<T> items = All<T>(output);
    for (size_t i = 0; i < items.size(); i += kGroup) {
      FillNormal<T>(items.subspan(i, std::min(kGroup, items.size() - i)),
                    source.Skipping(i * kBlocksPerItem / 4), 2);
    }
    return Status();
  });
}

// The call's last two inputs are the range.
Status DrawInts(const Call& call, const Tensor& output, Philox source) {
  HR_ASSIGN_OR_RETURN(const int64_t low, OneInt(call.in(call.inputs.size() - 2), "minval"));
  HR_ASSIGN_OR_RETURN(const int64_t high, OneInt(call.in(call.inputs.size() - 1), "maxval"));
  if (low >= high && Count(output) > 0) {
    return InvalidArgument("the range [", low, ", ", high, ") is empty");
  }
  const uint64_t range = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  if (output.dtype() == DType::kInt32) {
    for (uint32_t& item : All<uint32_t>(output)) item = low + source.Next() % range;
    return {};
  }
  for (uint64_t& item : All<uint64_t>(output)) item = low + source.NextWide() % range;
  return {};
}

Status DrawBits(const Call& /*call*/, const Tensor& output, Philox source) {
  const DType dtype = output.dtype();
  if (dtype == DType::kInt32 || dtype == DType::kUint32) {
    for (uint32_t& item : All<uint32_t>(output)) item = source.Next();
  } else if (dtype == DType::kInt64 || dtype == DType::kUint64) {
    for (uint64_t& item : All<uint64_t>(output)) item = source.NextWide();
  } else {
    return Unsupported(dtype);
  }
  return {};
}

template <Draw kDraw>
Kernel Drawing(Setup& setup) {
  const char* attr = kDraw == DrawInts ? "Tout" : "dtype";
  RequireWide(setup, attr);
  return OnTensors([stream = RandomStream(setup), type = setup.attrs.TypeAt(attr)](Call& call) {
    HR_ASSIGN_OR_RETURN(const DType dtype, DTypeOf(type));
    HR_ASSIGN_OR_RETURN(const Shape shape, ShapeIn(call.in(0), "the shape"));
    HR_RETURN_IF_ERROR(NewOutput(call, 0, dtype, shape).status());
    return kDraw(call, call.outputs[0].tensor(), stream.Take(Count(shape) * kBlocksPerItem));
  });
}

// Reorders the first axis.
Kernel Shuffle(Setup& setup) {
  return Moving([stream = RandomStream(setup)](Call& call) {
    const Tensor& input = call.in(0);
    const int64_t rows = Count(input.shape(), 0, 1);
    if (rows <= 1 || Count(input) == 0) return SetOutput(call, 0, input);
    HR_ASSIGN_OR_RETURN(const Tensor order, NewTensor(call.device, DType::kInt64, {rows}));
    int64_t* indices = Items<int64_t>(order);
    std::iota(indices, indices + rows, int64_t{0});
    Philox source = stream.Take((rows + 2) / 4);  // A word for each row but the last.
    for (int64_t i = 0; i + 1 < rows; ++i) {
      std::swap(indices[i], indices[i + source.Next() % (rows - i)]);
    }
    return SetOutput(call, 0, Gather(call.device, input, order, 0, 0));
  });
}

Status KeyAndCounter(Call& call) {
  HR_ASSIGN_OR_RETURN(const Philox source, GeneratorForSeed(call.in(0)));
  HR_RETURN_IF_ERROR(NewOutput(call, 0, DType::kUint64, {1}).status());
  HR_ASSIGN_OR_RETURN(char* counter, NewOutput(call, 1, DType::kUint64, {2}));
  *Items<uint64_t>(call.outputs[0].tensor()) = source.key();
  const __uint128_t start = source.counter();
  std::memcpy(counter, &start, sizeof(start));
  return {};
}

template <Draw kDraw, Type kDefaultType = Type::kFloat32>
Kernel Stateless(Setup& setup) {
  if (kDraw != DrawBits) RequireWide(setup, "dtype");
  return OnTensors([type = setup.attrs.TypeAt("dtype", kDefaultType)](Call& call) {
    constexpr int64_t kPhilox = 1;
    constexpr int64_t kAnyAlgorithm = 3;
    HR_ASSIGN_OR_RETURN(const int64_t algorithm, OneInt(call.in(3), "alg"));
    if (algorithm != kPhilox && algorithm != kAnyAlgorithm) {
      return Error(StatusCode::kUnimplemented, "the only algorithm is Philox, not ", algorithm);
    }
    HR_RETURN_IF_ERROR(CheckSameShape(call.in(1).shape(), {1}));
    HR_RETURN_IF_ERROR(CheckSameShape(call.in(2).shape(), {2}));
    HR_ASSIGN_OR_RETURN(const DType dtype, DTypeOf(type));
    HR_ASSIGN_OR_RETURN(const Shape shape, ShapeIn(call.in(0), "the shape"));
    HR_RETURN_IF_ERROR(NewOutput(call, 0, dtype, shape).status());
    const uint64_t* counter = Items<uint64_t>(call.in(2));
    return kDraw(call, call.outputs[0].tensor(),
                 Philox(*Items<uint64_t>(call.in(1)), __uint128_t{counter[1]} << 64 | counter[0]));
  });
}

// Turns logits into running sums of their weights. One that is not finite has none.
void Accumulate(std::span<double> logits) {
  double top = std::numeric_limits<double>::lowest();
  for (const double logit : logits) top = std::isfinite(logit) ? std::max(top, logit) : top;
  double sum = 0;
  for (double& logit : logits) logit = sum += std::isfinite(logit) ? std::exp(logit - top) : 0;
}

Kernel Multinomial(Setup& setup) {
  return OnTensors([type = setup.attrs.TypeAt("output_dtype", Type::kInt64)](Call& call) {
    HR_RETURN_IF_ERROR(CheckRank(call.in(0), 2, "logits"));
    HR_ASSIGN_OR_RETURN(const int64_t draws, OneInt(call.in(1), "num_samples"));
    HR_ASSIGN_OR_RETURN(Philox source, GeneratorForSeed(call.in(2)));
    HR_ASSIGN_OR_RETURN(Tensor sums, Convert(call.device, call.in(0), DType::kFloat64));
    HR_ASSIGN_OR_RETURN(sums, CopyOf(call.device, sums));
    const int64_t classes = sums.shape()[1];
    if (classes == 0)
      return InvalidArgument("logits of ", ShapeText(sums.shape()), " have no class");
    const Shape shape = {sums.shape()[0], draws};
    HR_ASSIGN_OR_RETURN(const Tensor picks, NewTensor(call.device, DType::kInt64, shape));
    for (int64_t i = 0; i < Count(shape); ++i) {
      const std::span<double> row = All<double>(sums).subspan(i / draws * classes, classes);
      if (i % draws == 0) Accumulate(row);
      const double point = source.Uniform<double>() * row.back();
      Items<int64_t>(picks)[i] = std::ranges::upper_bound(row, point) - row.begin();
    }
    return SetInts(call, 0, type, shape, All<int64_t>(picks));
  });
}

}  // namespace

constinit const OpTable kRandomOps = {
    {"RandomUniform(shape: T) -> (output: dtype)", Drawing<DrawUniform>, true},
    {"RandomStandardNormal(shape: T) -> (output: dtype)", Drawing<DrawNormal>, true},
    {"TruncatedNormal(shape: T) -> (output: dtype)", Drawing<DrawTruncated>, true},
    {"RandomUniformInt(shape: T, minval: Tout, maxval: Tout) -> (output: Tout)", Drawing<DrawInts>,
     true},
    {"RandomShuffle(value: T) -> (output: T)", Shuffle, true},
    {"StatelessRandomGetKeyCounter(seed: Tseed=int64) -> (key: uint64, counter: uint64)",
     Plain<KeyAndCounter>},
    {"StatelessRandomUniformV2(shape: Tshape=int32, key: uint64, counter: uint64, alg: int32) -> "
     "(output: dtype=float32)",
     Stateless<DrawUniform>},
    {"StatelessRandomNormalV2(shape: Tshape=int32, key: uint64, counter: uint64, alg: int32) -> "
     "(output: dtype=float32)",
     Stateless<DrawNormal>},
    {"StatelessTruncatedNormalV2(shape: Tshape=int32, key: uint64, counter: uint64, alg: int32) -> "
     "(output: dtype=float32)",
     Stateless<DrawTruncated>},
    {"StatelessRandomUniformIntV2(shape: Tshape=int32, key: uint64, counter: uint64, alg: int32, "
     "minval: dtype, maxval: dtype) -> (output: dtype)",
     Stateless<DrawInts>},
    {"StatelessRandomUniformFullIntV2(shape: Tshape=int32, key: uint64, counter: uint64, "
     "alg: int32) -> (output: dtype=uint64)",
     Stateless<DrawBits, Type::kUint64>},
    {"StatelessMultinomial(logits: T, num_samples: int32, seed: Tseed=int64) -> "
     "(output: output_dtype=int64)",
     Multinomial},
};

}  // namespace headrace::ops
