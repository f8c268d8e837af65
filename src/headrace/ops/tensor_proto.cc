#include "headrace/ops/tensor_proto.h"

#include <algorithm>

#include "headrace/ops/variables.h"
#include "headrace/tensor/pad.h"
#include "headrace/tensor/varint.h"

namespace headrace::ops {
namespace {

Status TakeRoom(size_t& room, size_t count, size_t item_bytes) {
  if (item_bytes > 0 && count > room / item_bytes) {
    return InvalidArgument("a tensor of ", count,
                           " items is too large: those of one message may have ", kMessageBytesMax,
                           " bytes in all");
  }
  room -= count * item_bytes;
  return {};
}

// All sizes as varints, and then all bytes.
Buffer JoinStrings(std::span<const std::string> strings) {
  std::string bytes;
  for (const std::string& text : strings) AppendVarint(text.size(), bytes);
  for (const std::string& text : strings) bytes += text;
  return Buffer::Adopt(std::move(bytes));
}

StatusOr<std::vector<std::string>> SplitStrings(std::string_view bytes, size_t count) {
  std::string_view rest = bytes;
  const auto lengths = bytes.size() <= kMessageBytesMax ? TakeLengths(rest, count) : std::nullopt;
  auto strings = lengths ? SplitByLengths(rest, *lengths) : std::nullopt;
  if (strings) return *std::move(strings);
  return InvalidArgument("a tensor's ", bytes.size(), " bytes are not ", count, " strings");
}

Status CheckListedCount(size_t listed, size_t count) {
  if (listed <= count) return {};
  return InvalidArgument("a tensor of ", count, " items lists ", listed);
}

StatusOr<std::vector<std::string>> DecodeStrings(
    const google::protobuf::RepeatedPtrField<std::string>& list, std::string_view content,
    size_t count, size_t& room) {
  HR_RETURN_IF_ERROR(TakeRoom(room, count, sizeof(std::string)));
  if (!content.empty()) return SplitStrings(content, count);
  HR_RETURN_IF_ERROR(CheckListedCount(list.size(), count));
  std::vector<std::string> strings(list.begin(), list.end());
  const std::string last = strings.empty() ? "" : strings.back();
  HR_RETURN_IF_ERROR(TakeRoom(room, count - strings.size(), last.size()));
  strings.resize(count, last);
  return strings;
}

template <typename Item, typename List>
std::string BytesOf(const List& list) {
  const std::vector<Item> items(list.begin(), list.end());
  return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item)};
}

// The items of the list that goes with the type.
std::string ListedBytes(const tf::Tensor& message, DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return BytesOf<uint8_t>(message.bools());
    case DType::kInt8:
    case DType::kUint8:
      return BytesOf<uint8_t>(message.ints());
    case DType::kInt16:
    case DType::kUint16:
      return BytesOf<uint16_t>(message.ints());
    case DType::kInt32:
      return BytesOf<int32_t>(message.ints());
    case DType::kInt64:
      return BytesOf<int64_t>(message.longs());
    case DType::kUint32:
      return BytesOf<uint32_t>(message.unsigned_ints());
    case DType::kUint64:
      return BytesOf<uint64_t>(message.unsigned_longs());
    case DType::kFloat16:
    case DType::kBfloat16:
      return BytesOf<uint16_t>(message.half_bits());
    case DType::kFloat32:
      return BytesOf<float>(message.floats());
    case DType::kFloat64:
      return BytesOf<double>(message.doubles());
    case DType::kComplex64:
      return BytesOf<float>(message.complex_floats());
    default:
      return BytesOf<double>(message.complex_doubles());
  }
}

// The last item that is listed stands for all that follow.
StatusOr<Buffer> ExpandListed(const std::string& listed, size_t count, size_t item_bytes) {
  if (listed.size() % item_bytes != 0) return InvalidArgument("a tensor lists half of an item");
  HR_RETURN_IF_ERROR(CheckListedCount(listed.size() / item_bytes, count));
  HR_ASSIGN_OR_RETURN(Buffer data, HeapAllocator().Allocate(count * item_bytes));
  if (listed.empty()) {
    std::fill_n(data.data(), data.size(), 0);
    return data;
  }
  const size_t last = listed.size() - item_bytes;
  CopyBytes(listed, data.data());
  FillWith(data.Slice(last, data.size() - last), std::string_view(listed).substr(last));
  return data;
}

StatusOr<Value> DecodeHandle(const tf::Tensor& message, std::string_view content, size_t& room) {
  HR_ASSIGN_OR_RETURN(const auto strings, DecodeStrings(message.handles(), content, 1, room));
  tf::Handle fields;
  if (!fields.ParseFromString(strings[0])) return InvalidArgument("a resource's handle is damaged");
  auto handle = std::make_shared<Handle>();
  handle->device = fields.device();
  handle->container = fields.container();
  handle->name = fields.name();
  handle->wire = strings[0];
  return Value(handle);
}

}  // namespace

StatusOr<PartialShape> DecodeShape(const tf::Shape& message) {
  if (message.unknown_rank()) return PartialShape();
  if (message.axes_size() > static_cast<int>(kRankMax)) {
    return InvalidArgument("a shape has ", message.axes_size(), " axes, and the limit is ",
                           kRankMax);
  }
  Shape shape;
  for (const tf::Shape::Axis& axis : message.axes()) shape.push_back(axis.size());
  return PartialShape(shape);
}

void EncodeShape(const PartialShape& shape, tf::Shape& message) {
  if (!shape) return message.set_unknown_rank(true);
  for (const int64_t size : *shape) message.add_axes()->set_size(size);
}

StatusOr<Value> DecodeValue(const tf::Tensor& message, size_t& room,
                            std::optional<Buffer> content) {
  HR_ASSIGN_OR_RETURN(const PartialShape shape, DecodeShape(message.shape()));
  const std::optional<size_t> count = shape ? ItemCount(*shape) : std::nullopt;
  if (!count) return InvalidArgument("a tensor cannot have the shape ", Describe(shape));
  const std::string_view bytes = content ? content->view() : message.content();
  const auto type = static_cast<Type>(message.type());
  if (type == Type::kResource && shape->empty()) return DecodeHandle(message, bytes, room);
  HR_ASSIGN_OR_RETURN(const DType dtype, DTypeOf(type));
  if (IsString(dtype)) {
    HR_ASSIGN_OR_RETURN(auto strings, DecodeStrings(message.strings(), bytes, *count, room));
    return Value(Tensor(dtype, *shape, std::move(strings)));
  }
  const size_t item_bytes = ItemSize(dtype);
  if (!bytes.empty() && bytes.size() != *count * item_bytes) {
    return InvalidArgument("a tensor of ", DTypeName(dtype), Describe(shape), " needs ",
                           *count * item_bytes, " bytes, but has ", bytes.size());
  }
  HR_RETURN_IF_ERROR(TakeRoom(room, *count, item_bytes));
  if (bytes.empty()) {
    HR_ASSIGN_OR_RETURN(content, ExpandListed(ListedBytes(message, dtype), *count, item_bytes));
  } else if (!content) {
    content = Buffer::CopyOf(bytes);
  }
  if (dtype == DType::kBool && std::ranges::any_of(bytes, [](uint8_t byte) { return byte > 1; })) {
    return InvalidArgument("a tensor of bool has a byte that is neither 0 nor 1");
  }
  return Value(Tensor(dtype, *shape, *std::move(content)));
}

StatusOr<Buffer> EncodeValue(const Value& value, tf::Tensor& message) {
  message.set_type(static_cast<int>(value.type()));
  if (value.is_tensor()) {
    const Tensor& tensor = value.tensor();
    EncodeShape(tensor.shape(), *message.mutable_shape());
    return IsString(tensor.dtype()) ? JoinStrings(tensor.strings()) : tensor.data();
  }
  const auto* handle = value.As<Handle>();
  if (!handle) {
    return Error(StatusCode::kUnimplemented, "a value of type ", TypeName(value.type()),
                 " cannot leave its task, unless it is a variable's handle");
  }
  tf::Handle fields;
  fields.set_device(handle->device);
  fields.set_container(handle->container);
  fields.set_name(handle->name);
  const std::string wire = handle->wire.empty() ? fields.SerializeAsString() : handle->wire;
  message.mutable_shape();
  return JoinStrings({&wire, 1});
}

void EncodeConstant(const Tensor& tensor, tf::Tensor& message) {
  message.set_type(static_cast<int>(TypeOf(tensor.dtype())));
  EncodeShape(tensor.shape(), *message.mutable_shape());
  for (const std::string& text : tensor.strings()) message.add_strings(text);
  const std::string_view bytes = tensor.data().view();
  if (bytes.find_first_not_of('\0') != std::string_view::npos) {
    message.set_content(bytes.data(), bytes.size());
  }
}

}  // namespace headrace::ops
