// Random tensors. With a seed they are TensorFlow's, so the use of the counters must stay as it is.
#include "headrace/base/random.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <numbers>

#include "headrace/kernels/ops/families.h"
#include "headrace/kernels/ops/tensors.h"
#include "headrace/kernels/ops/wrappers.h"

namespace headrace::ops {
namespace {

constexpr uint64_t kBlocksPerItem = 256;  // What a run sets aside, whatever it uses.

// Philox4x32-10 (Salmon and others, 2011): each value of a counter gives a block of four words.
class Philox {
 public:
  Philox(uint64_t key, __uint128_t counter) : key_(key), counter_(counter) {}

  Philox Skipping(uint64_t blocks) const { return {key_, counter_ + blocks}; }

  uint32_t Next() {
    if (used_ == block_.size()) Refill();
    return block_[used_++];
  }

  // In [0, 1). The bits become the fraction of a number in [1, 2).
  template <typename T>
  T Uniform() {
    if constexpr (std::is_same_v<T, float>) {
      return std::bit_cast<float>(0x3f800000 | (Next() & 0x7fffff)) - 1;
    } else {
      const uint64_t high = 0x3ff00000 | (Next() & 0xfffff);
      return std::bit_cast<double>(high << 32 | Next()) - 1;
    }
  }

  // Two values, by the Box-Muller transform.
  template <typename T>
  std::array<T, 2> Normals() {
    const T radius = std::sqrt(-2 * std::log(std::max(Uniform<T>(), static_cast<T>(1e-7))));
    const auto angle = static_cast<T>(2 * std::numbers::pi * Uniform<T>());
    return {std::sin(angle) * radius, std::cos(angle) * radius};
  }

 private:
  void Refill() {
    auto words = std::bit_cast<std::array<uint32_t, 4>>(counter_++);
    auto key = std::bit_cast<std::array<uint32_t, 2>>(key_);
#pragma GCC unroll 10
    for (int round = 0; round < 10; ++round, key[0] += 0x9e3779b9, key[1] += 0xbb67ae85) {
      const uint64_t first = uint64_t{0xd2511f53} * words[0];
      const uint64_t second = uint64_t{0xcd9e8d57} * words[2];
      words = {
          static_cast<uint32_t>(second >> 32) ^ words[1] ^ key[0], static_cast<uint32_t>(second),
          static_cast<uint32_t>(first >> 32) ^ words[3] ^ key[1], static_cast<uint32_t>(first)};
    }
    block_ = words;
    used_ = 0;
  }

  uint64_t key_;
  __uint128_t counter_;
  std::array<uint32_t, 4> block_{};
  size_t used_ = 4;
};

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

Status DrawInts(const Call& call, const Tensor& output, Philox source) {
  HR_ASSIGN_OR_RETURN(const int64_t low, OneInt(call.in(1), "minval"));
  HR_ASSIGN_OR_RETURN(const int64_t high, OneInt(call.in(2), "maxval"));
  if (low >= high && Count(output) > 0) {
    return InvalidArgument("the range [", low, ", ", high, ") is empty");
  }
  const uint64_t range = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  if (output.dtype() == DType::kInt32) {
    for (uint32_t& item : All<uint32_t>(output)) item = low + source.Next() % range;
    return {};
  }
  for (uint64_t& item : All<uint64_t>(output)) {
    const uint64_t bottom = source.Next();
    item = low + (uint64_t{source.Next()} << 32 | bottom) % range;
  }
  return {};
}

Kernel RandomKernel(Setup& setup, Draw draw) {
  uint64_t key = setup.attrs.Int("seed", 0);
  uint64_t stream = setup.attrs.Int("seed2", 0);
  if (key == 0 && stream == 0) {
    key = Entropy();
    stream = Entropy();
  }
  return OnTensors([draw, origin = Philox(key, __uint128_t{stream} << 64),
                    type = setup.attrs.TypeAt(draw == DrawInts ? "Tout" : "dtype"),
                    drawn = std::make_shared<std::atomic<uint64_t>>()](Call& call) {
    HR_ASSIGN_OR_RETURN(const DType dtype, DTypeOf(type));
    HR_ASSIGN_OR_RETURN(const Shape shape, ShapeIn(call.in(0), "the shape"));
    HR_RETURN_IF_ERROR(NewOutput(call, 0, dtype, shape).status());
    const uint64_t before = drawn->fetch_add(Count(shape));
    return draw(call, call.outputs[0].tensor(), origin.Skipping(before * kBlocksPerItem));
  });
}

template <Draw kDraw>
Kernel Drawing(Setup& setup) {
  return RandomKernel(setup, kDraw);
}

// Stirs a seed, so that near ones give unrelated streams.
Status KeyAndCounter(Call& call) {
  constexpr uint64_t kStirringKey = 0x02461e293ec8f720;
  HR_RETURN_IF_ERROR(CheckSameShape(call.in(0).shape(), {2}));
  HR_ASSIGN_OR_RETURN(const Ints seed, Ints::Of(call.in(0), "the seed"));
  Philox source(kStirringKey,
                __uint128_t{static_cast<uint64_t>(seed[1])} << 64 | static_cast<uint64_t>(seed[0]));
  HR_RETURN_IF_ERROR(NewOutput(call, 0, DType::kUint64, {1}).status());
  HR_RETURN_IF_ERROR(SetOutput(call, 1, Zeros(call.device, DType::kUint64, {2})));
  uint32_t* key = Items<uint32_t>(call.outputs[0].tensor());
  uint32_t* counter = Items<uint32_t>(call.outputs[1].tensor());
  for (uint32_t* word : {key, key + 1, counter + 2, counter + 3}) *word = source.Next();
  return {};
}

template <Draw kDraw>
Kernel Stateless(Setup& setup) {
  return OnTensors([type = setup.attrs.TypeAt("dtype", Type::kFloat32)](Call& call) {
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

constexpr OpSpec kOps[] = {
    {"RandomUniform(shape: T) -> (output: dtype)", Drawing<DrawUniform>, true},
    {"RandomStandardNormal(shape: T) -> (output: dtype)", Drawing<DrawNormal>, true},
    {"TruncatedNormal(shape: T) -> (output: dtype)", Drawing<DrawTruncated>, true},
    {"RandomUniformInt(shape: T, minval: Tout, maxval: Tout) -> (output: Tout)", Drawing<DrawInts>,
     true},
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
};

}  // namespace

std::span<const OpSpec> RandomOps() { return kOps; }

}  // namespace headrace::ops
