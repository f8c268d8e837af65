#include "headrace/ops/attrs.h"

#include <algorithm>
#include <array>

namespace headrace::ops {
namespace {

constexpr std::array kKindNames = {"nothing", "int",      "bool",  "type",  "float",
                                   "string",  "function", "shape", "tensor"};

std::string KindName(Attr::Kind kind, bool is_list) {
  return absl::StrCat(is_list ? "list of " : "", kKindNames[static_cast<size_t>(kind)]);
}

}  // namespace

bool Fits(const Shape& shape, const PartialShape& pattern) {
  return !pattern || std::ranges::equal(shape, *pattern, [](int64_t size, int64_t wanted) {
    return wanted < 0 || size == wanted;
  });
}

std::string Describe(const PartialShape& shape) {
  if (!shape) return "[...]";
  std::string text;
  for (const int64_t size : *shape) {
    absl::StrAppend(&text, text.empty() ? "" : ", ", size < 0 ? "?" : absl::StrCat(size));
  }
  return "[" + text + "]";
}

Attr Attr::Int(int64_t value) { return {.kind = Kind::kInt, .ints = {value}}; }
Attr Attr::Bool(bool value) { return {.kind = Kind::kBool, .ints = {value}}; }
Attr Attr::Of(Type value) { return {.kind = Kind::kType, .ints = {static_cast<int64_t>(value)}}; }
Attr Attr::Float(float value) { return {.kind = Kind::kFloat, .floats = {value}}; }
Attr Attr::String(std::string value) {
  return {.kind = Kind::kString, .strings = {std::move(value)}};
}
Attr Attr::Of(PartialShape value) { return {.kind = Kind::kShape, .shapes = {std::move(value)}}; }
Attr Attr::Of(Tensor value) { return {.kind = Kind::kTensor, .tensors = {std::move(value)}}; }

bool AttrReader::Has(std::string_view name) const {
  if (asked_) asked_->emplace(name);
  return attrs_.contains(name);
}

const Attr* AttrReader::Find(std::string_view name, Attr::Kind kind, bool is_list, bool is_needed) {
  if (asked_) asked_->emplace(name);
  const auto found = attrs_.find(name);
  if (found == attrs_.end()) {
    if (is_needed) Refuse(InvalidArgument("the attr '", Piece(name), "' is missing"));
    return nullptr;
  }
  const Attr& attr = found->second;
  Refuse(attr.unreadable);
  if (!attr.unreadable.ok()) return nullptr;
  if (attr.is_list == is_list &&
      (attr.kind == kind || (is_list && attr.kind == Attr::Kind::kNone))) {
    return &attr;
  }
  Refuse(InvalidArgument("the attr '", Piece(name), "' must be ", KindName(kind, is_list), ", not ",
                         KindName(attr.kind, attr.is_list)));
  return nullptr;
}

int64_t AttrReader::Int(std::string_view name, std::optional<int64_t> fallback) {
  const Attr* attr = Find(name, Attr::Kind::kInt, false, !fallback);
  return attr ? attr->ints[0] : fallback.value_or(0);
}

bool AttrReader::Bool(std::string_view name, std::optional<bool> fallback) {
  const Attr* attr = Find(name, Attr::Kind::kBool, false, !fallback);
  return attr ? attr->ints[0] != 0 : fallback.value_or(false);
}

Type AttrReader::TypeAt(std::string_view name, std::optional<Type> fallback) {
  const Attr* attr = Find(name, Attr::Kind::kType, false, !fallback);
  return attr ? static_cast<Type>(attr->ints[0]) : fallback.value_or(Type::kFloat32);
}

float AttrReader::Float(std::string_view name, std::optional<float> fallback) {
  const Attr* attr = Find(name, Attr::Kind::kFloat, false, !fallback);
  return attr ? attr->floats[0] : fallback.value_or(0);
}

std::string AttrReader::String(std::string_view name, std::optional<std::string_view> fallback) {
  const Attr* attr = Find(name, Attr::Kind::kString, false, !fallback);
  return attr ? attr->strings[0] : std::string(fallback.value_or(""));
}

std::string AttrReader::Function(std::string_view name) {
  const Attr* attr = Find(name, Attr::Kind::kFunction, false, true);
  return attr ? attr->strings[0] : "";
}

PartialShape AttrReader::ShapeAt(std::string_view name) {
  const Attr* attr = Find(name, Attr::Kind::kShape, false, false);
  return attr ? attr->shapes[0] : std::nullopt;
}

std::optional<Tensor> AttrReader::TensorAt(std::string_view name) {
  const Attr* attr = Find(name, Attr::Kind::kTensor, false, true);
  return attr ? std::optional(attr->tensors[0]) : std::nullopt;
}

std::vector<int64_t> AttrReader::Ints(std::string_view name) {
  const Attr* attr = Find(name, Attr::Kind::kInt, true, false);
  return attr ? attr->ints : std::vector<int64_t>();
}

std::vector<Type> AttrReader::Types(std::string_view name) {
  std::vector<Type> types;
  if (const Attr* attr = Find(name, Attr::Kind::kType, true, false)) {
    for (const int64_t number : attr->ints) types.push_back(static_cast<Type>(number));
  }
  return types;
}

std::vector<float> AttrReader::Floats(std::string_view name) {
  const Attr* attr = Find(name, Attr::Kind::kFloat, true, false);
  return attr ? attr->floats : std::vector<float>();
}

std::vector<std::string> AttrReader::Strings(std::string_view name) {
  const Attr* attr = Find(name, Attr::Kind::kString, true, false);
  return attr ? attr->strings : std::vector<std::string>();
}

std::vector<PartialShape> AttrReader::Shapes(std::string_view name) {
  const Attr* attr = Find(name, Attr::Kind::kShape, true, false);
  return attr ? attr->shapes : std::vector<PartialShape>();
}

void AttrReader::Require(bool is_met, const char* name, const char* values) {
  if (is_met) return;
  Refuse(Error(StatusCode::kUnimplemented, "the attr '", name, "' is only supported as ", values));
}

}  // namespace headrace::ops
