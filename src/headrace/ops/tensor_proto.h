// Values, to and from TensorFlow's messages.
#pragma once

#include <optional>

#include "headrace/ops/attrs.h"
#include "headrace/proto/graph.pb.h"

namespace headrace::ops {

// A few bytes can stand for a huge tensor, so the tensors of one message are limited to the size
// that the message could have if it listed every item.
inline constexpr size_t kMessageBytesMax = INT32_MAX;
// For the constants of one message, which leaves room for their nodes.
inline constexpr size_t kConstantBytesMax = kMessageBytesMax - (size_t{256} << 20) + 1;

StatusOr<PartialShape> DecodeShape(const tf::Shape& message);
void EncodeShape(const PartialShape& shape, tf::Shape& message);

// Takes the tensor's size from `room`, and fails if there is not enough. `content`, if it is given,
// stands for the message's own, and is shared. Unimplemented if the type is not supported.
StatusOr<Value> DecodeValue(const tf::Tensor& message, size_t& room,
                            std::optional<Buffer> content = {});

// Fills in the type and the shape, and returns the content, which shares a tensor's memory.
StatusOr<Buffer> EncodeValue(const Value& value, tf::Tensor& message);
// All of it, for an attr. A tensor of zeros takes no room.
void EncodeConstant(const Tensor& tensor, tf::Tensor& message);

}  // namespace headrace::ops
