#include "headrace/stages/field_values.h"

#include <algorithm>
#include <cstring>

#include "headrace/tensor/cast.h"

namespace headrace {

const Element* DictItem(const Element& value, const char* key) {
  const Nest* dict = value.As<Nest>();
  if (dict == nullptr) return nullptr;
  const auto found = std::ranges::find(dict->keys, Key(key));
  return found == dict->keys.end() ? nullptr : &dict->items[found - dict->keys.begin()];
}

std::optional<double> NumberIn(const Element& value) {
  if (const auto* real = value.As<double>()) return *real;
  if (const auto* whole = value.As<int64_t>()) return static_cast<double>(*whole);
  const auto* tensor = value.As<Tensor>();
  if (!tensor || !tensor->shape().empty() || tensor->dtype() == DType::kBool) return std::nullopt;
  const StatusOr<Tensor> cast = Cast(*tensor, DType::kFloat64, HeapAllocator());
  if (!cast.ok()) return std::nullopt;
  double number = 0;
  std::memcpy(&number, cast->data().data(), sizeof(number));
  return number;
}

std::optional<std::string_view> FileBytesOf(const Element& value) {
  const bool is_pair = DictItem(value, "path") && value.As<Nest>()->keys.size() == 2;
  const Element* content = is_pair ? DictItem(value, "bytes") : &value;
  const Blob* file = content ? content->As<Blob>() : nullptr;
  if (file == nullptr || file->kind != Blob::Kind::kBytes) return std::nullopt;
  return file->data.view();
}

}  // namespace headrace
