#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>

#include "headrace/base/status.h"

namespace headrace {

// Use this, not std::ranges::copy, which GCC 12 compiles to a loop over single bytes.
inline void CopyBytes(std::string_view from, char* to) { from.copy(to, from.size()); }

// A range of bytes that keeps its memory alive. Copies and slices refer to the same memory.
class Buffer {
 public:
  // Enough for any SIMD load, and what JAX needs to adopt memory without a copy.
  static constexpr size_t kAlignment = 64;

  Buffer() = default;
  Buffer(std::shared_ptr<void> owner, char* data, size_t size)
      : owner_(std::move(owner)), data_(data), size_(size) {}

  // Uninitialised, aligned heap memory. Throws std::bad_alloc.
  static Buffer Allocate(size_t size);
  static Buffer CopyOf(std::string_view bytes);
  // Takes over the string's memory, which has no particular alignment.
  static Buffer Adopt(std::string bytes);

  char* data() const { return data_; }
  size_t size() const { return size_; }
  std::string_view view() const { return {data_, size_}; }
  const std::shared_ptr<void>& owner() const { return owner_; }

  Buffer Slice(size_t offset, size_t size) const {
    Buffer slice = *this;
    slice.data_ += offset;
    slice.size_ = size;
    return slice;
  }

  // Frozen bytes will be read again, so code that may write to them must get a copy.
  bool frozen() const { return frozen_; }
  void Freeze() { frozen_ = true; }

 private:
  std::shared_ptr<void> owner_;
  char* data_ = nullptr;
  size_t size_ = 0;
  bool frozen_ = false;
};

// A source of aligned, uninitialised memory. Thread-safe. Buffers may outlive their allocator.
class Allocator {
 public:
  virtual ~Allocator() = default;
  virtual StatusOr<Buffer> Allocate(size_t size) = 0;
};

// Plain heap memory. Reports exhaustion as a status.
Allocator& HeapAllocator();

}  // namespace headrace
