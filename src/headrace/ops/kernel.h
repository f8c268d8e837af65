// How an op is computed.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "headrace/io/data_root.h"
#include "headrace/ops/attrs.h"

namespace headrace {
class ThreadPool;
}

namespace headrace::ops {

class Variables;

inline constexpr size_t kTensorBytesMax = size_t{16} << 30;

// Where kernels run. It outlives them, and borrows what it points to.
struct Device {
  std::string name;
  Variables* variables = nullptr;
  ThreadPool* pool = nullptr;  // For ParallelFor. Null: there is only the calling thread.
  Allocator* allocator = &HeapAllocator();
  DataRoot files;
  size_t tensor_bytes_max = kTensorBytesMax;  // Of any one result.
};

// One run of one node. Its inputs are alive, and as many and of the types that the op's signature
// says; their shapes and contents are unchecked. It may move them out. It sets every output, or
// fails. The caller names the node in any error, and catches std::bad_alloc.
struct Call {
  const Tensor& in(size_t index) const { return inputs[index].tensor(); }

  const Device& device;
  std::span<Value> inputs;
  std::span<Value> outputs;
};

// Several steps may call it at once.
using Kernel = std::function<Status(Call&)>;

// What a kernel is made from. An error recorded in `attrs` discards the kernel.
struct Setup {
  AttrReader& attrs;
  const std::string& node_name;
  const Device& device;
};

}  // namespace headrace::ops
