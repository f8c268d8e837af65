// What a saved state must match. The option `may_change` in proto/pipeline.proto decides.
#pragma once

#include "headrace/proto/pipeline.pb.h"

namespace headrace {

inline bool MayChange(const google::protobuf::FieldDescriptor& field) {
  return field.options().GetExtension(v1::may_change);
}

// Clears each setting that may change. The kind of a stage or a source stays.
inline void ClearWhatMayChange(google::protobuf::Message& message) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const auto* field : fields) {
    if (field->message_type() && !field->is_repeated()) {
      google::protobuf::Message& inner = *reflection.MutableMessage(&message, field);
      MayChange(*field) ? inner.Clear() : ClearWhatMayChange(inner);
    } else if (MayChange(*field)) {
      reflection.ClearField(&message, field);
    }
  }
}

}  // namespace headrace
