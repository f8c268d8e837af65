#include "headrace/ops/random_stream.h"

#include <algorithm>

#include "headrace/base/random.h"
#include "headrace/ops/tensors.h"

namespace headrace::ops {
namespace {

thread_local RandomScope* innermost = nullptr;

}  // namespace

RandomScope::RandomScope(uint64_t key) : key_(key), outer_(std::exchange(innermost, this)) {}

RandomScope::~RandomScope() { innermost = outer_; }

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
  if (!innermost)
    return Philox(key_, __uint128_t{stream_} << 64).Skipping(taken_->fetch_add(blocks));
  auto& runs = innermost->runs_;
  auto* found = std::ranges::find(runs, digest_, &std::pair<uint64_t, uint64_t>::first);
  if (found == runs.end()) found = &runs.emplace_back(digest_, 0);
  return {MixKey(innermost->key_, digest_, found->second++), 0};
}

StatusOr<Philox> GeneratorForSeed(const Tensor& seed) {
  constexpr uint64_t kHashKey = 0x02461e293ec8f720;
  HR_RETURN_IF_ERROR(CheckSameShape(seed.shape(), {2}));
  HR_ASSIGN_OR_RETURN(const Ints ints, Ints::Of(seed, "the seed"));
  Philox hasher(kHashKey,
                __uint128_t{static_cast<uint64_t>(ints[1])} << 64 | static_cast<uint64_t>(ints[0]));
  const uint64_t key = hasher.NextWide();
  return Philox(key, __uint128_t{hasher.NextWide()} << 64);
}

}  // namespace headrace::ops
