#include "headrace/compat/tf_data/gateway/wire.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "headrace/ops/tensor_proto.h"
#include "headrace/rpc/retry.h"

namespace headrace::compat::tf_data {
namespace {

// A smaller tensor is cheaper to copy than to send as a buffer of its own.
constexpr size_t kSharedBytesMin = 8 << 10;
constexpr int kElementField = 5;
constexpr int kTensorField = 1;
constexpr int kContentField = 4;

// The tag and length that begin a protobuf field of `size` bytes.
std::string FieldStart(int number, size_t size) {
  constexpr int kSized = 2;
  std::array<uint8_t, 11> bytes{static_cast<uint8_t>(number << 3 | kSized)};
  return {bytes.data(),
          google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(size, &bytes[1])};
}

template <typename Number>
Tensor Scalar(DType dtype, Number number) {
  return {dtype, {}, Buffer::CopyOf({reinterpret_cast<const char*>(&number), sizeof number})};
}

bool IsText(const Element& element) {
  const Blob* blob = element.As<Blob>();
  return blob && blob->kind != Blob::Kind::kObject;
}

Tensor Strings(Shape shape, std::span<const Element> blobs) {
  std::vector<std::string> strings;
  for (const Element& blob : blobs) strings.emplace_back(blob.As<Blob>()->data.view());
  return {DType::kBytes, std::move(shape), std::move(strings)};
}

Status Flatten(const Element& element, std::vector<Tensor>& tensors) {
  const Nest* nest = element.As<Nest>();
  if (const auto* tensor = element.As<Tensor>()) {
    tensors.push_back(*tensor);
  } else if (const auto* flag = element.As<bool>()) {
    tensors.push_back(Scalar(DType::kBool, *flag));
  } else if (const auto* integer = element.As<int64_t>()) {
    tensors.push_back(Scalar(DType::kInt64, *integer));
  } else if (const auto* real = element.As<double>()) {
    tensors.push_back(Scalar(DType::kFloat64, *real));
  } else if (IsText(element)) {
    tensors.push_back(Strings({}, {&element, 1}));
  } else if (!nest) {
    return InvalidArgument("TensorFlow has no tensor for ", element.Describe());
  } else if (nest->kind == Nest::Kind::kList && std::ranges::all_of(nest->items, IsText)) {
    tensors.push_back(Strings({std::ssize(nest->items)}, nest->items));
  } else {
    std::vector<size_t> order(nest->items.size());
    std::iota(order.begin(), order.end(), 0);
    if (nest->kind == Nest::Kind::kDict) {
      std::ranges::sort(order, [&](size_t a, size_t b) { return nest->keys[a] < nest->keys[b]; });
    }
    for (const size_t i : order) HR_RETURN_IF_ERROR(Flatten(nest->items[i], tensors));
  }
  return {};
}

}  // namespace

service::Packet ToPacket(const gateway::AdapterMessage& message, std::vector<Element> elements) {
  service::Packet packet{.elements = std::move(elements)};
  packet.header.set_adapter(message.SerializeAsString());
  return packet;
}

Status NonRetryable(const Status& status) {
  if (status.code() == StatusCode::kOutOfRange) return InvalidArgument(status.message());
  return rpc::IsPreemption(status) ? Error(StatusCode::kInternal, status.message()) : status;
}

rpc::Payload EndResponse() {
  stock_data::ElementResponse response;
  response.set_ended(true);
  return rpc::PayloadOf(response.SerializeAsString());
}

rpc::Payload SkipResponse() {
  stock_data::ElementResponse response;
  response.set_skip(true);
  return rpc::PayloadOf(response.SerializeAsString());
}

StatusOr<rpc::Payload> ElementResponse(const Element& element) try {
  std::vector<Tensor> tensors;
  HR_RETURN_IF_ERROR(Flatten(element, tensors));
  std::vector<std::pair<std::string, Buffer>> fields;  // All but the content, and the content.
  size_t size = 0;
  for (Tensor& tensor : tensors) {
    tf::Tensor message;
    HR_ASSIGN_OR_RETURN(Buffer content, ops::EncodeValue(std::move(tensor), message));
    std::string head = message.SerializeAsString() + FieldStart(kContentField, content.size());
    head.insert(0, FieldStart(kTensorField, head.size() + content.size()));
    size += head.size() + content.size();
    fields.emplace_back(std::move(head), std::move(content));
  }
  std::string small = FieldStart(kElementField, size);
  if (small.size() + size > ops::kMessageBytesMax) {
    return Error(StatusCode::kResourceExhausted, "an element has ", size,
                 " bytes, and a TensorFlow client takes less than 2 GiB; use smaller batches");
  }
  rpc::Payload pieces;
  for (auto& [head, content] : fields) {
    small += head;
    if (content.size() < kSharedBytesMin) {
      small += content.view();
      continue;
    }
    pieces.push_back(Buffer::Adopt(std::exchange(small, {})));
    pieces.push_back(std::move(content));
  }
  if (!small.empty()) pieces.push_back(Buffer::Adopt(std::move(small)));
  return pieces;
} catch (const std::bad_alloc&) {
  return Error(StatusCode::kResourceExhausted, "the worker ran out of memory");
}

}  // namespace headrace::compat::tf_data
