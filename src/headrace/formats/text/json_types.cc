#include "headrace/formats/text/json_types.h"

#include <array>
#include <span>
#include <string>

#include "absl/strings/numbers.h"
#include "headrace/formats/text/numbers.h"

namespace headrace {
namespace {

using JsonType = simdjson::dom::element_type;

template <typename Number>
bool StoreItem(Number number, DType dtype, char* item) {
  if (dtype != DType::kBool) return StoreNumber(number, dtype, item);
  *item = static_cast<char>(number == 1);
  return number == 0 || number == 1;
}

bool StoreSpelt(std::string_view text, DType dtype, char* item) {
  if (int64_t number = 0; absl::SimpleAtoi(Piece(text), &number)) {
    return StoreItem(number, dtype, item);
  }
  if (uint64_t number = 0; absl::SimpleAtoi(Piece(text), &number)) {
    return StoreItem(number, dtype, item);
  }
  if (double number = 0; absl::SimpleAtod(Piece(text), &number)) {
    return StoreItem(number, dtype, item);
  }
  bool truth = false;
  return dtype == DType::kBool && absl::SimpleAtob(Piece(text), &truth) &&
         StoreItem(int64_t{truth}, dtype, item);
}

bool StoreValue(simdjson::dom::element value, DType dtype, const StandIns& stand_ins, char* item) {
  switch (value.type()) {
    case JsonType::INT64:
      return StoreItem(value.get_int64().value_unsafe(), dtype, item);
    case JsonType::UINT64:
      if (const auto word = stand_ins.NumberBehind(value)) return StoreSpelt(*word, dtype, item);
      return StoreItem(value.get_uint64().value_unsafe(), dtype, item);
    case JsonType::DOUBLE:
      return StoreItem(value.get_double().value_unsafe(), dtype, item);
    case JsonType::BOOL:
      return StoreItem(int64_t{value.get_bool().value_unsafe()}, dtype, item);
    case JsonType::STRING:
      return StoreSpelt(value.get_string().value_unsafe(), dtype, item);
    default:
      return false;
  }
}

// `value` is a number, a bool or a string.
std::string Spelling(simdjson::dom::element value, const StandIns& stand_ins) {
  if (value.is_string()) return std::string(value.get_string().value_unsafe());
  if (const auto word = stand_ins.NumberBehind(value)) return std::string(*word);
  return simdjson::minify(value);
}

Status NotOfType(simdjson::dom::element value, DType dtype, const StandIns& stand_ins) {
  const std::string what = value.is_null()     ? "a null in a list"
                           : value.is_object() ? "an object"
                                               : Quoted(Spelling(value, stand_ins));
  return DataError(what, " cannot be read as ", dtype == DType::kText ? "str" : DTypeName(dtype),
                   ", its type in types=");
}

// simdjson counts only up to 2^24 - 1.
int64_t CountItems(simdjson::dom::array list) {
  constexpr size_t kCountedMax = 0xFFFFFF;
  if (list.size() < kCountedMax) return static_cast<int64_t>(list.size());
  int64_t count = 0;
  for (auto item = list.begin(); item != list.end(); ++item) ++count;
  return count;
}

bool HasShape(simdjson::dom::array list, std::span<const int64_t> shape) {
  if (CountItems(list) != shape[0]) return false;
  for (const simdjson::dom::element item : list) {
    if (item.is_array() != (shape.size() > 1)) return false;
    if (item.is_array() && !HasShape(item.get_array().value_unsafe(), shape.subspan(1))) {
      return false;
    }
  }
  return true;
}

Status StoreItems(simdjson::dom::array list, DType dtype, const StandIns& stand_ins, char*& next) {
  const size_t size = ItemSize(dtype);
  for (const simdjson::dom::element item : list) {
    if (item.is_array()) {
      HR_RETURN_IF_ERROR(StoreItems(item.get_array().value_unsafe(), dtype, stand_ins, next));
      continue;
    }
    if (!StoreValue(item, dtype, stand_ins, next)) return NotOfType(item, dtype, stand_ins);
    next += size;
  }
  return {};
}

}  // namespace

StatusOr<Element> TypedScalar(simdjson::dom::element value, DType dtype,
                              const StandIns& stand_ins) {
  if (dtype == DType::kText && !value.is_null() && !value.is_object()) {
    return Element(Blob{Blob::Kind::kText, Buffer::CopyOf(Spelling(value, stand_ins))});
  }
  std::array<char, sizeof(uint64_t)> item{};
  if (!StoreValue(value, dtype, stand_ins, item.data())) return NotOfType(value, dtype, stand_ins);
  return ScalarOf(dtype, item.data());
}

std::optional<StatusOr<Element>> TypedArray(simdjson::dom::array list, DType dtype,
                                            const StandIns& stand_ins, size_t rank_max) {
  Shape shape = {CountItems(list)};
  for (simdjson::dom::array first = list; shape.back() > 0 && (*first.begin()).is_array();) {
    first = (*first.begin()).get_array().value_unsafe();
    shape.push_back(CountItems(first));
  }
  if (shape.size() > rank_max || !HasShape(list, shape)) return std::nullopt;
  const Buffer data = Buffer::Allocate(ItemCount(shape).value_or(0) * ItemSize(dtype));
  char* next = data.data();
  if (Status status = StoreItems(list, dtype, stand_ins, next); !status.ok()) return status;
  return Element(Tensor(dtype, std::move(shape), data));
}

}  // namespace headrace
