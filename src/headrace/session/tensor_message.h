// Encodes and decodes messages that carry tensors. On the wire they are plain protobuf, but a large
// tensor's bytes are a separate buffer of the payload. So they are sent without a copy and, on our
// own streams, received without one.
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

struct NamedValue {
  std::string name;
  ops::Value value;
};

struct ReceivedValue {
  std::string name;
  StatusOr<ops::Value> value;  // A bad tensor's error, which the receiver puts in context.
};

// It fails if it would be over ops::kMessageBytesMax, or a value cannot leave its task.
StatusOr<rpc::Payload> Pack(const google::protobuf::MessageLite& fields, TensorField field = {},
                            std::span<const NamedValue> values = {});

Status Unpack(const rpc::Payload& payload, google::protobuf::MessageLite& fields);
StatusOr<std::vector<ReceivedValue>> Unpack(const rpc::Payload& payload,
                                            google::protobuf::MessageLite& fields,
                                            TensorField field, Allocator& allocator);

}  // namespace headrace::session
