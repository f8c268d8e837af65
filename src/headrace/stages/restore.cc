// restore: rebuilds a saved sample from the row that `arrow` reads. The rule comes from the file,
// so the row may not fit it. docs/formats.md has the rules.
#include <algorithm>
#include <cstring>

#include "headrace/pipeline/registry.h"
#include "headrace/tensor/packed_nest.h"

namespace headrace::restore {
namespace {

using Rule = v1::Stage::Restore;

constexpr int64_t kPackedItemsMin = 16;

Status Apply(const Rule& rule, Element& value);

Status Misfit(const Element& value) {
  return DataError("the file's metadata does not describe ", value.Describe());
}

bool IsNone(const Element& value) { return value.As<std::monostate>() != nullptr; }

template <typename T>
T ItemAt(const Tensor& array, int64_t index) {
  T item;
  std::memcpy(&item, array.data().data() + index * sizeof item, sizeof item);
  return item;
}

template <typename T>
bool MakeScalar(Element& value, DType dtype) {
  const T* number = value.As<T>();
  if (!number) return false;
  Buffer data = Buffer::CopyOf({reinterpret_cast<const char*>(number), sizeof(T)});
  value = Element(Tensor(dtype, {}, std::move(data)));
  return true;
}

// As a column of the array's items would give it.
Element RowOf(const Tensor& array, int64_t index) {
  if (array.shape().size() == 1) {
    if (array.dtype() == DType::kBool) return Element(ItemAt<char>(array, index) != 0);
    if (array.dtype() == DType::kInt64) return Element(ItemAt<int64_t>(array, index));
    if (array.dtype() == DType::kFloat64) return Element(ItemAt<double>(array, index));
  }
  return Element(array.Row(index));
}

template <typename T>
Element Packed(const Tensor& array) {
  NestPacker packer(Nest::Kind::kList);
  for (int64_t i = 0; i < array.shape()[0]; ++i) packer.Add(ItemAt<T>(array, i));
  return std::move(packer).Finish();
}

Status RestoreList(const Rule& rule, Element& value) {
  const Rule& item_rule = rule.fields(0);
  if (const auto* array = value.As<Tensor>(); array && !array->shape().empty()) {
    const int64_t count = array->shape()[0];
    const bool packs = rule.kind() == Rule::LIST && item_rule.kind() == Rule::AS_READ &&
                       array->shape().size() == 1 && count >= kPackedItemsMin;
    if (packs && (array->dtype() == DType::kInt64 || array->dtype() == DType::kFloat64)) {
      value = array->dtype() == DType::kInt64 ? Packed<int64_t>(*array) : Packed<double>(*array);
      return {};
    }
    // Rows without items take no room in a file, so there could be any number. None are saved.
    if (count > 0 && array->data().size() == 0) return Misfit(value);
    Nest rows{.kind = Nest::Kind::kList};
    for (int64_t i = 0; i < count; ++i) rows.items.push_back(RowOf(*array, i));
    value = Element(std::move(rows));
  }
  Nest* list = value.As<Nest>();
  if (!list || list->kind != Nest::Kind::kList) return Misfit(value);
  if (rule.kind() == Rule::LONG_TUPLE) list->kind = Nest::Kind::kTuple;
  for (Element& item : list->items) HR_RETURN_IF_ERROR(Apply(item_rule, item));
  return {};
}

// The rule lists its fields in the row's order. Some may have been left out of the row.
Status RestoreFields(const Rule& rule, Nest& row) {
  std::vector<bool> is_absent(row.items.size());
  auto from = row.keys.begin();
  for (const Rule& field : rule.fields()) {
    const Key name = field.has_position() ? absl::StrCat(field.position()) : field.name();
    auto key = std::find(from, row.keys.end(), name);
    if (key == row.keys.end()) key = std::ranges::find(row.keys, name);
    if (key == row.keys.end()) continue;
    from = key + 1;
    const size_t place = key - row.keys.begin();
    is_absent[place] = field.may_be_absent() && IsNone(row.items[place]);
    HR_RETURN_IF_ERROR(Apply(field, row.items[place]));
    if (field.has_position()) *key = field.position();
  }
  Nest kept{.kind = rule.kind() == Rule::DICT ? Nest::Kind::kDict : Nest::Kind::kTuple};
  for (size_t i = 0; i < row.items.size(); ++i) {
    if (is_absent[i]) continue;
    if (rule.kind() == Rule::DICT) kept.keys.push_back(std::move(row.keys[i]));
    kept.items.push_back(std::move(row.items[i]));
  }
  row = std::move(kept);
  return {};
}

StatusOr<Element> ChooseField(const Rule& rule, Nest& row) {
  for (const Rule& field : rule.fields()) {
    Element* item = row.Find(field.name());
    if (!item || IsNone(*item)) continue;
    HR_RETURN_IF_ERROR(Apply(field, *item));
    return std::move(*item);
  }
  return Element();
}

std::optional<Tensor> Reshaped(DType dtype, Nest& row) {
  const Element* data = row.Find("data");
  const Element* sizes = row.Find("shape");
  const Tensor* axes = sizes ? sizes->As<Tensor>() : nullptr;
  if (!data || !axes || axes->dtype() != DType::kInt64 || axes->shape().size() != 1 ||
      std::cmp_greater(axes->shape()[0], kRankMax)) {
    return std::nullopt;
  }
  Shape shape;
  for (int64_t i = 0; i < axes->shape()[0]; ++i) shape.push_back(ItemAt<int64_t>(*axes, i));
  const std::optional<size_t> count = ItemCount(shape);
  if (!count) return std::nullopt;
  if (!IsString(dtype)) {
    const Tensor* items = data->As<Tensor>();
    if (!items || items->data().size() != *count * ItemSize(dtype)) return std::nullopt;
    return Tensor(dtype, std::move(shape), items->data());
  }
  const Nest* items = data->As<Nest>();
  if (!items || items->items.size() != *count) return std::nullopt;
  std::vector<std::string> strings;
  for (const Element& item : items->items) {
    const Blob* blob = item.As<Blob>();
    if (!blob || (dtype == DType::kText && blob->kind != Blob::Kind::kText)) return std::nullopt;
    strings.emplace_back(blob->data.view());
  }
  return Tensor(dtype, std::move(shape), std::move(strings));
}

Status Apply(const Rule& rule, Element& value) {
  if (rule.kind() == Rule::AS_READ || IsNone(value)) return {};
  if (rule.kind() == Rule::LIST || rule.kind() == Rule::LONG_TUPLE) return RestoreList(rule, value);
  if (rule.kind() == Rule::NONE) {
    value = {};
    return {};
  }
  if (rule.kind() == Rule::SCALAR) {
    const bool is_made = MakeScalar<int64_t>(value, DType::kInt64) ||
                         MakeScalar<double>(value, DType::kFloat64) ||
                         MakeScalar<bool>(value, DType::kBool);
    return is_made ? Status() : Misfit(value);
  }
  Nest* row = value.As<Nest>();
  if (!row || row->kind != Nest::Kind::kDict) return Misfit(value);
  if (rule.kind() == Rule::ONE_OF) {
    HR_ASSIGN_OR_RETURN(value, ChooseField(rule, *row));
  } else if (rule.kind() == Rule::SHAPED) {
    std::optional<Tensor> array = Reshaped(DTypeNamed(rule.dtype()).value(), *row);
    if (!array) return Misfit(value);
    value = Element(*std::move(array));
  } else {
    return RestoreFields(rule, *row);
  }
  return {};
}

class Restorer final : public Transform {
 public:
  explicit Restorer(const StageSetup& setup)
      : rule_(setup.stage.restore()), describer_(setup.describer) {}

  Status Apply(std::span<Sample> samples, const Context& context) const override {
    for (Sample& sample : samples) {
      HR_RETURN_IF_ERROR(Attempt(sample, context, [&]() -> Status {
        HR_RETURN_IF_ERROR(describer_.Materialize(sample, "restore", context.scratch));
        const Status status = restore::Apply(rule_, sample.value);
        return status.ok() ? status : describer_.Annotate(status, "restore", sample);
      }));
    }
    return {};
  }

 private:
  Rule rule_;
  const Describer& describer_;
};

Status CheckRule(const Rule& rule) {
  if (!Rule::Kind_IsValid(rule.kind())) return InvalidArgument("a rule is of no known kind");
  if (rule.kind() == Rule::SHAPED && !DTypeNamed(rule.dtype())) {
    return InvalidArgument("there is no type ", rule.dtype());
  }
  if ((rule.kind() == Rule::LIST || rule.kind() == Rule::LONG_TUPLE) && rule.fields_size() != 1) {
    return InvalidArgument("a list needs one rule for its items");
  }
  for (const Rule& field : rule.fields()) HR_RETURN_IF_ERROR(CheckRule(field));
  return {};
}

Status Check(const v1::Stage& stage) { return CheckRule(stage.restore()); }

StatusOr<std::unique_ptr<Transform>> Make(StageSetup& setup) {
  return std::make_unique<Restorer>(setup);
}

const bool kRegistered = RegisterStage(v1::Stage::kRestore, OneToOneKind("restore", Check, Make));

}  // namespace
}  // namespace headrace::restore
