#pragma once

#include <cstring>

#include "headrace/base/buffer.h"

namespace headrace {

inline size_t Aligned(size_t bytes) {
  return (bytes + Buffer::kAlignment - 1) / Buffer::kAlignment * Buffer::kAlignment;
}

// One buffer for the many small tensors of a nest, in the nest's order. Transports send it as one
// part, and do not copy its tensors one by one. See codec.h.
class Slab {
 public:
  explicit Slab(Buffer memory = {}) : memory_(std::move(memory)) {}

  bool HasRoom(size_t bytes) const { return bytes > 0 && Aligned(bytes) <= memory_.size() - used_; }
  Buffer Take(size_t bytes) {
    Buffer taken = memory_.Slice(used_, bytes);
    std::memset(taken.data() + bytes, 0, Aligned(bytes) - bytes);  // The gap is sent too.
    used_ += Aligned(bytes);
    return taken;
  }

 private:
  Buffer memory_;
  size_t used_ = 0;
};

}  // namespace headrace
