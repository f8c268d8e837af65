#include "headrace/ops/philox.h"

#include "headrace/base/random.h"
#include "headrace/ops/random_scope.h"
#include "headrace/ops/tensors.h"

namespace headrace::ops {

RandomStream::RandomStream(Setup& setup)
    : key_(setup.attrs.Int("seed", 0)),
      stream_(setup.attrs.Int("seed2", 0)),
      digest_(MixKey(key_, stream_)) {
  for (const char letter : setup.node_name) digest_ = MixKey(digest_, static_cast<uint8_t>(letter));
  if (key_ == 0 && stream_ == 0) {
    key_ = Entropy();
    stream_ = Entropy();
  }
}

Philox RandomStream::Take(uint64_t blocks) const {
  if (const std::optional<uint64_t> key = RandomScope::NextKey(digest_)) return {*key, 0};
  return Philox(key_, __uint128_t{stream_} << 64).Skipping(taken_->fetch_add(blocks));
}

StatusOr<Philox> SourceForSeed(const Tensor& seed) {
  constexpr uint64_t kStirringKey = 0x02461e293ec8f720;
  HR_RETURN_IF_ERROR(CheckSameShape(seed.shape(), {2}));
  HR_ASSIGN_OR_RETURN(const Ints ints, Ints::Of(seed, "the seed"));
  Philox stirrer(kStirringKey, __uint128_t{static_cast<uint64_t>(ints[1])} << 64 |
                                   static_cast<uint64_t>(ints[0]));
  const uint64_t key = stirrer.NextWide();
  return Philox(key, __uint128_t{stirrer.NextWide()} << 64);
}

}  // namespace headrace::ops
