// Messages with tensors. On the wire they are plain protobuf, but a large tensor's bytes are a
// piece of their own, which shares the tensor's memory when it is sent and, on a stream, when it
// arrives.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "headrace/ops/value.h"
#include "headrace/rpc/unary.h"

namespace google::protobuf {
class MessageLite;
}

namespace headrace::session {

// Where a message has its tensors.
struct TensorField {
  int number = 0;
  bool is_named = false;
};

struct Named {
  std::string name;
  ops::Value value;
};

struct Unpacked {
  std::string name;
  StatusOr<ops::Value> value;  // A tensor that is wrong is for the receiver to name.
};

// It fails if it would be over ops::kMessageBytesMax, or a value cannot leave its task.
StatusOr<rpc::Pieces> Pack(const google::protobuf::MessageLite& fields, TensorField field = {},
                           std::span<const Named> values = {});

Status Unpack(const rpc::Pieces& pieces, google::protobuf::MessageLite& fields);
StatusOr<std::vector<Unpacked>> Unpack(const rpc::Pieces& pieces,
                                       google::protobuf::MessageLite& fields, TensorField field,
                                       Allocator& allocator);

}  // namespace headrace::session
