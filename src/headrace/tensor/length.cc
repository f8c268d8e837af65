#include "headrace/tensor/length.h"

#include <algorithm>
#include <cstring>

#include "headrace/tensor/cast.h"
#include "headrace/tensor/packed_nest.h"

namespace headrace {

std::optional<SampleLength> LengthOf(const Element& value) {
  const auto whole = [](auto count) { return SampleLength{static_cast<double>(count)}; };
  if (const auto* number = value.As<int64_t>()) return whole(*number);
  if (const auto* number = value.As<double>()) return SampleLength{*number, false};
  if (const std::optional<size_t> length = ListLength(value)) return whole(*length);
  if (const auto* blob = value.As<Blob>(); blob && blob->kind != Blob::Kind::kObject) {
    const auto starts_character = [](char byte) { return (byte & 0xc0) != 0x80; };
    if (blob->kind == Blob::Kind::kBytes) return whole(blob->data.size());
    return whole(std::ranges::count_if(blob->data.view(), starts_character));
  }
  const auto* array = value.As<Tensor>();
  if (!array) return std::nullopt;
  if (!array->shape().empty()) return whole(array->shape()[0]);
  const StatusOr<Tensor> number = Cast(*array, DType::kFloat64, HeapAllocator());
  if (!number.ok() || array->dtype() == DType::kBool) return std::nullopt;
  SampleLength length{.is_integer = array->dtype() <= DType::kUint64};
  std::memcpy(&length.value, number->data().data(), sizeof length.value);
  return length;
}

}  // namespace headrace
