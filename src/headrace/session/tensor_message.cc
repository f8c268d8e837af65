#include "headrace/session/tensor_message.h"

#include <algorithm>

#include "headrace/ops/tensor_proto.h"
#include "headrace/tensor/varint.h"

namespace headrace::session {
namespace {

using google::protobuf::MessageLite;

// A smaller tensor is cheaper to copy than to send as a separate buffer.
constexpr size_t kSharedBytesMin = 8 << 10;
constexpr size_t kTensorsMax = 1 << 18;
constexpr int kNameField = 1;
constexpr int kTensorField = 2;
constexpr int kContentField = 4;

enum WireType { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };

Status Malformed() { return InvalidArgument("the message is malformed"); }

std::string FieldStart(int number, size_t size) {
  std::string bytes;
  AppendVarint(number << 3 | kSized, bytes);
  AppendVarint(size, bytes);
  return bytes;
}

// Reads a message's bytes across the buffers of a payload.
class Cursor {
 public:
  explicit Cursor(const rpc::Payload& payload)
      : part_(payload.begin()), left_(rpc::SizeOf(payload)) {}

  // Reads `size` bytes of fields. Calls `take(size)` to read the value of each one with `number`,
  // and appends the others to `rest`.
  template <typename Take>
  Status Split(size_t size, int number, std::string& rest, const Take& take) {
    const size_t end = left_ - size;
    while (left_ > end) {
      HR_ASSIGN_OR_RETURN(const uint64_t tag, Varint(end));
      const uint64_t type = tag & 7;
      uint64_t count = type == kFixed64 ? 8 : 4;
      if (type == kVarint || type == kSized) {
        HR_ASSIGN_OR_RETURN(count, Varint(end));
      } else if (type != kFixed64 && type != kFixed32) {
        return Malformed();
      }
      if (type != kVarint && count > left_ - end) return Malformed();
      if (type == kSized && tag >> 3 == static_cast<uint64_t>(number)) {
        HR_RETURN_IF_ERROR(take(count));
        continue;
      }
      AppendVarint(tag, rest);
      if (type == kVarint || type == kSized) AppendVarint(count, rest);
      if (type == kVarint) continue;
      rest.resize(rest.size() + count);
      Read(rest.data() + rest.size() - count, count);
    }
    return {};
  }

  StatusOr<Buffer> Content(size_t size, Allocator& allocator) {
    if (size >= kSharedBytesMin && Here().size() == size && offset_ == 0 &&
        reinterpret_cast<uintptr_t>(part_->data()) % alignof(std::max_align_t) == 0) {
      left_ -= size;
      return *part_++;
    }
    HR_ASSIGN_OR_RETURN(Buffer copy, allocator.Allocate(size));
    Read(copy.data(), size);
    return copy;
  }

  size_t left() const { return left_; }

 private:
  // There must be bytes left.
  std::string_view Here() {
    for (; offset_ == part_->size(); offset_ = 0) ++part_;
    return part_->view().substr(offset_);
  }

  void Read(char* target, size_t size) {
    left_ -= size;
    while (size > 0) {
      const size_t count = Here().copy(target, size);
      offset_ += count;
      target += count;
      size -= count;
    }
  }

  StatusOr<uint64_t> Varint(size_t end) {
    uint64_t number = 0;
    for (int shift = 0; shift < 64 && left_ > end; shift += 7) {
      char byte = 0;
      Read(&byte, 1);
      number |= static_cast<uint64_t>(byte & 0x7f) << shift;
      if ((byte & 0x80) == 0) return number;
    }
    return Malformed();
  }

  rpc::Payload::const_iterator part_;
  size_t offset_ = 0;
  size_t left_;
};

Status ReadTensor(Cursor& cursor, size_t size, Allocator& allocator, size_t& room,
                  ReceivedValue& item) {
  std::string rest;
  std::optional<Buffer> content;
  HR_RETURN_IF_ERROR(cursor.Split(size, kContentField, rest, [&](size_t bytes) {
    HR_ASSIGN_OR_RETURN(content, cursor.Content(bytes, allocator));
    return Status();
  }));
  tf::Tensor message;
  if (!message.ParseFromString(rest)) return Malformed();
  item.value = ops::DecodeValue(message, room, std::move(content));
  return {};
}

Status ReadNamed(Cursor& cursor, size_t size, Allocator& allocator, size_t& room,
                 ReceivedValue& item) {
  std::string rest;
  item.value = InvalidArgument("it has no tensor");
  HR_RETURN_IF_ERROR(cursor.Split(size, kTensorField, rest, [&](size_t bytes) {
    return ReadTensor(cursor, bytes, allocator, room, item);
  }));
  tf::TensorName message;
  if (!message.ParseFromString(rest)) return Malformed();
  item.name = std::move(*message.mutable_name());
  return {};
}

Status CheckSize(size_t size) {
  if (size <= ops::kMessageBytesMax) return {};
  return Error(StatusCode::kResourceExhausted, "a message would have ", size,
               " bytes, and the limit is ", ops::kMessageBytesMax);
}

}  // namespace

StatusOr<rpc::Payload> Pack(const MessageLite& fields, TensorField field,
                            std::span<const NamedValue> values) {
  HR_RETURN_IF_ERROR(CheckSize(fields.ByteSizeLong()));
  rpc::Payload payload;
  std::string bytes = fields.SerializeAsString();
  for (const auto& [name, value] : values) {
    tf::Tensor message;
    HR_ASSIGN_OR_RETURN(Buffer content, ops::EncodeValue(value, message));
    std::string start = message.SerializeAsString();
    if (content.size() > 0) start += FieldStart(kContentField, content.size());
    if (field.is_named) {
      start = absl::StrCat(FieldStart(kNameField, name.size()), name,
                           FieldStart(kTensorField, start.size() + content.size()), start);
    }
    bytes += FieldStart(field.number, start.size() + content.size());
    bytes += start;
    if (content.size() < kSharedBytesMin) {
      bytes += content.view();
      continue;
    }
    payload.push_back(Buffer::Adopt(std::exchange(bytes, {})));
    payload.emplace_back(std::move(content)).Freeze();
  }
  if (!bytes.empty()) payload.push_back(Buffer::Adopt(std::move(bytes)));
  HR_RETURN_IF_ERROR(CheckSize(rpc::SizeOf(payload)));
  return payload;
}

Status Unpack(const rpc::Payload& payload, MessageLite& fields) {
  const Buffer bytes = payload.size() == 1 ? payload[0] : Buffer::Adopt(rpc::Joined(payload));
  HR_RETURN_IF_ERROR(CheckSize(bytes.size()));
  return fields.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ? Status()
                                                                             : Malformed();
}

StatusOr<std::vector<ReceivedValue>> Unpack(const rpc::Payload& payload, MessageLite& fields,
                                            TensorField field, Allocator& allocator) {
  Cursor cursor(payload);
  std::string rest;
  std::vector<ReceivedValue> items;
  size_t room = ops::kMessageBytesMax;
  HR_RETURN_IF_ERROR(cursor.Split(cursor.left(), field.number, rest, [&](size_t size) {
    if (items.size() == kTensorsMax)
      return InvalidArgument("a message may have ", kTensorsMax, " tensors");
    return (field.is_named ? ReadNamed : ReadTensor)(cursor, size, allocator, room,
                                                     items.emplace_back());
  }));
  if (!fields.ParseFromString(rest)) return Malformed();
  return items;
}

}  // namespace headrace::session
