#include "headrace/stages/pack_layout.h"

#include <algorithm>

#include "headrace/stages/batcher.h"
#include "headrace/tensor/cast.h"

namespace headrace {
namespace {

// With their usual types. A row has the first two unless others are chosen.
std::vector<PackLayout::Added> AddableArrays() {
  using enum PackLayout::Added::Kind;
  return {{"segment_ids", kSegmentIds, DType::kInt64},
          {"positions", kPositions, DType::kInt64},
          {"position_ids", kPositions, DType::kInt64},
          {headrace::kCuSeqlens, kCuSeqlens, DType::kInt32},
          {"max_seqlen", kMaxSeqlen, DType::kInt32}};
}

PackLayout::Field* FindPacked(PackLayout& layout, const Key& key) {
  const auto field = std::ranges::find(layout.fields, key, &PackLayout::Field::key);
  return field == layout.fields.end() ? nullptr : &*field;
}

StatusOr<PackLayout::Field*> FieldOfRule(PackLayout& layout, const v1::Padding::Rule& rule,
                                         const char* argument) {
  const Key key = FieldOf(rule.field()).value_or("");
  if (PackLayout::Field* field = FindPacked(layout, key)) return field;
  return InvalidArgument(argument, " names ", NameField(key), ", which is not packed");
}

Status ChooseOutput(const v1::Stage::Pack::Output& output, PackLayout& layout) {
  const Key key = FieldOf(output.field()).value_or("");
  const std::optional<DType> dtype = DTypeNamed(output.dtype());
  if (!output.dtype().empty() && (!dtype || !CanCast(*dtype))) {
    return InvalidArgument("the type of ", NameField(key),
                           " must be bool, an integer type, float32 or float64, not ",
                           Quoted(output.dtype()));
  }
  if (PackLayout::Field* field = FindPacked(layout, key)) {
    field->dtype = dtype;
    return {};
  }
  for (PackLayout::Added& added : AddableArrays()) {
    if (Key(added.name) != key) continue;
    if (std::ranges::count(layout.added, added.name, &PackLayout::Added::name) > 0) {
      return InvalidArgument(NameField(key), " is named twice");
    }
    added.dtype = dtype.value_or(added.dtype);
    layout.added.push_back(std::move(added));
    return {};
  }
  return InvalidArgument(NameField(key),
                         " is not packed, and is none of segment_ids, positions, position_ids, "
                         "cu_seqlens and max_seqlen");
}

// Without a limit, the number of segments is checked in each row.
int64_t GreatestValue(const PackLayout::Added& added, const PackLayout& layout) {
  using enum PackLayout::Added::Kind;
  if (added.kind == kSegmentIds) return std::min(layout.max_segments.value_or(1), layout.length);
  return added.kind == kPositions ? layout.length - 1 : layout.length;
}

Status CheckTypes(const PackLayout& layout) {
  const auto check = [](const char* argument, const Key& key, DType dtype, double value) {
    const Status status = PadItem(dtype, value, NameField(key)).status();
    return status.ok() ? status : InvalidArgument(argument, ": ", status.message());
  };
  for (const PackLayout::Field& field : layout.fields) {
    if (!field.dtype) continue;
    HR_RETURN_IF_ERROR(check("pad_value", field.key, *field.dtype, field.pad_value));
    HR_RETURN_IF_ERROR(
        check("first_value", field.key, *field.dtype, field.first_value.value_or(0)));
  }
  for (const PackLayout::Added& added : layout.added) {
    const auto greatest = static_cast<double>(GreatestValue(added, layout));
    HR_RETURN_IF_ERROR(check("outputs", added.name, added.dtype, greatest));
  }
  return {};
}

}  // namespace

StatusOr<PackLayout> PackLayout::From(const v1::Stage::Pack& pack) {
  PackLayout layout{.length = pack.length()};
  for (const v1::Field& field : pack.fields()) {
    const std::optional<Key> key = FieldOf(field);
    if (!key) return InvalidArgument("each field needs a name");
    if (FindPacked(layout, *key)) return InvalidArgument(NameField(*key), " is named twice");
    layout.fields.push_back({.key = *key, .pad_value = pack.padding().others().value()});
  }
  if (layout.fields.empty()) return InvalidArgument("name at least one field");
  HR_RETURN_IF_ERROR(CheckRange("length", pack.length(), 1, kBatchSizeMax));
  if (pack.has_max_segments()) {
    HR_RETURN_IF_ERROR(CheckRange("max_segments", pack.max_segments(), 1, kBatchSizeMax));
    layout.max_segments = pack.max_segments();
  }
  for (const v1::Padding::Rule& rule : pack.padding().fields()) {
    HR_ASSIGN_OR_RETURN(Field * field, FieldOfRule(layout, rule, "pad_value"));
    field->pad_value = rule.value();
  }
  for (const v1::Padding::Rule& rule : pack.first_values()) {
    HR_ASSIGN_OR_RETURN(Field * field, FieldOfRule(layout, rule, "first_value"));
    field->first_value = rule.value();
  }
  if (!pack.has_outputs()) {
    const std::vector<Added> addable = AddableArrays();
    layout.added = {addable[0], addable[1]};
  }
  for (const v1::Stage::Pack::Output& output : pack.outputs().outputs()) {
    if (Status status = ChooseOutput(output, layout); !status.ok()) {
      return WithContext(status, "outputs");
    }
  }
  HR_RETURN_IF_ERROR(CheckTypes(layout));
  return layout;
}

}  // namespace headrace
