#include "headrace/formats/example/columns.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "headrace/io/utf8.h"
#include "headrace/tensor/tensor.h"

namespace headrace::example {
namespace {

using Feature = v1::ExampleFeature;

constexpr size_t kNamesShown = 20;

ListKind KindOf(const Feature& feature) {
  if (feature.type() == Feature::INT64) return ListKind::kInt64;
  return feature.type() == Feature::FLOAT32 ? ListKind::kFloat : ListKind::kBytes;
}

const char* KindName(ListKind kind) {
  if (kind == ListKind::kInt64) return "int64";
  return kind == ListKind::kFloat ? "float32" : "bytes";
}

// Its unit is zero if the shape makes no sense.
Column MakeColumn(const Feature& feature) {
  const auto& shape = feature.shape();
  const bool any_length = !shape.empty() && shape[0] == -1;
  const size_t unit = ItemCount(Shape(shape.begin() + any_length, shape.end())).value_or(0);
  return {feature, KindOf(feature), any_length, unit};
}

std::string ShapeText(const Feature& feature) {
  return absl::StrCat("[", absl::StrJoin(feature.shape(), ", "), "]");
}

void AppendFill(Column& column) {
  const Feature::Values& fill = column.feature.fill();
  auto& [strings, floats, integers] = column.values;
  if (column.kind == ListKind::kInt64) {
    integers.insert(integers.end(), fill.integers().begin(), fill.integers().end());
  } else if (column.kind == ListKind::kFloat) {
    floats.insert(floats.end(), fill.floats().begin(), fill.floats().end());
  } else {
    strings.insert(strings.end(), fill.strings().begin(), fill.strings().end());
  }
}

// False if the Feature has no list at all.
StatusOr<bool> AppendFeature(Column& column, std::string_view feature) {
  HR_ASSIGN_OR_RETURN(const ListKind kind, AppendValues(feature, column.values));
  if (kind == column.kind || kind == ListKind::kNone) return kind == column.kind;
  return DataError("it holds ", KindName(kind), " values, not ", KindName(column.kind));
}

Status AppendSteps(Column& column, std::string_view feature_list) {
  const auto& shape = column.feature.shape();
  if (shape.empty()) return DataError("it is a feature list; give it a shape such as [None]");
  const size_t wanted = column.any_length ? column.unit : column.unit / shape[0];
  HR_ASSIGN_OR_RETURN(const std::vector<std::string_view> steps, ListSteps(feature_list));
  for (size_t step = 0; step < steps.size(); ++step) {
    const size_t before = column.values.Count(column.kind);
    HR_RETURN_IF_ERROR(AppendFeature(column, steps[step]).status());
    const size_t count = column.values.Count(column.kind) - before;
    if (count == wanted) continue;
    return DataError("step ", step, " has ", count, " values, but shape ",
                     ShapeText(column.feature), " has ", wanted,
                     " for each step; without features=, steps may differ");
  }
  return {};
}

// Checks the values that were appended last, and makes them a record's.
Status EndRecord(Column& column) {
  const size_t start = column.ends.empty() ? 0 : column.ends.back();
  const size_t end = column.ends.emplace_back(column.values.Count(column.kind));
  const size_t count = end - start;
  if (column.any_length ? count % column.unit != 0 : count != column.unit) {
    return DataError("it has ", count, " values, which do not fit shape ",
                     ShapeText(column.feature),
                     column.any_length ? "" : "; a shape of [None] takes any number");
  }
  for (size_t i = start; column.feature.type() == Feature::TEXT && i < end; ++i) {
    if (IsUtf8(column.values.strings[i])) continue;
    return DataError("it is not UTF-8 text; ask for bytes");
  }
  return {};
}

Status Missing(std::span<const Entry> entries) {
  std::set<std::string_view> names;
  for (const Entry& entry : entries) names.insert(entry.name);
  std::vector<std::string> shown;
  for (const std::string_view name : names) {
    if (shown.size() < kNamesShown) shown.push_back(Quoted(name));
  }
  if (names.size() > kNamesShown) shown.emplace_back("more");
  return DataError("it is missing and has no default; the record has ",
                   shown.empty() ? "no features" : absl::StrJoin(shown, ", "));
}

Status ValidateOne(const Feature& feature) {
  if (!Feature::Type_IsValid(feature.type())) return InvalidArgument("its type is unknown");
  Column column = MakeColumn(feature);
  // One axis is left for a batch.
  if (column.unit == 0 || static_cast<size_t>(feature.shape_size()) >= kRankMax) {
    return InvalidArgument("its shape cannot be ", ShapeText(feature));
  }
  if (!feature.has_fill()) return {};
  AppendFill(column);
  const Status status = EndRecord(column);
  return status.ok() ? status : InvalidArgument("its default is wrong: ", status.message());
}

Status Blame(const Status& status, const Feature& feature) {
  return WithContext(status, "feature " + Quoted(feature.name()));
}

}  // namespace

Status Validate(std::span<const Feature> features) {
  std::set<std::string_view> names;
  for (const Feature& feature : features) {
    const bool is_new = names.insert(feature.name()).second;
    const Status status = is_new ? ValidateOne(feature) : InvalidArgument("it is given twice");
    if (!status.ok()) return Blame(status, feature);
  }
  return {};
}

Columns::Columns(std::span<const Feature> features) {
  columns_.reserve(features.size());
  for (const Feature& feature : features) {
    places_.emplace(feature.name(), columns_.size());
    columns_.push_back(MakeColumn(feature));
  }
}

Status Columns::Add(std::string_view record) {
  HR_RETURN_IF_ERROR(ListEntries(record, entries_));
  found_.assign(columns_.size(), nullptr);
  for (const Entry& entry : entries_) {
    const auto place = places_.find(entry.name);
    if (place == places_.end()) continue;
    const bool preferred = columns_[place->second].feature.in_sequence();
    const Entry*& found = found_[place->second];
    if (!found || entry.in_sequence == preferred || found->in_sequence != preferred) found = &entry;
  }
  for (size_t i = 0; i < columns_.size(); ++i) {
    const Status status = Append(columns_[i], found_[i]);
    if (!status.ok()) return Blame(status, columns_[i].feature);
  }
  return {};
}

Status Columns::Append(Column& column, const Entry* entry) const {
  bool present = entry != nullptr;
  if (entry && entry->in_sequence) {
    HR_RETURN_IF_ERROR(AppendSteps(column, entry->value));
  } else if (entry) {
    HR_ASSIGN_OR_RETURN(present, AppendFeature(column, entry->value));
  }
  if (!present && column.feature.has_fill()) AppendFill(column);
  if (!entry && !column.feature.has_fill()) return Missing(entries_);
  return EndRecord(column);
}

void Columns::Clear() {
  for (Column& column : columns_) {
    column.values.Shrink(column.kind, 0);
    column.ends.clear();
  }
}

}  // namespace headrace::example
