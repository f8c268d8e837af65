#include "headrace/formats/example/columns.h"

#include <set>

#include "absl/strings/str_join.h"
#include "headrace/io/utf8.h"

namespace headrace::example {
namespace {

using Feature = v1::ExampleFeature;

constexpr size_t kNamesShown = 20;

ListKind ListKindOf(const Feature& feature) {
  if (feature.type() == Feature::INT64) return ListKind::kInt64;
  return feature.type() == Feature::FLOAT32 ? ListKind::kFloat : ListKind::kBytes;
}

void AppendFill(const Feature& feature, Values& values) {
  const auto append = [](auto& to, const auto& from) {
    to.insert(to.end(), from.begin(), from.end());
  };
  const ListKind kind = ListKindOf(feature);
  if (kind == ListKind::kInt64) append(values.integers, feature.fill().integers());
  if (kind == ListKind::kFloat) append(values.floats, feature.fill().floats());
  if (kind == ListKind::kBytes) append(values.strings, feature.fill().strings());
}

Column ColumnFor(const Feature& feature) {
  using enum Column::Lookup;
  Column column{.name = feature.name(),
                .kind = ListKindOf(feature),
                .shape = {feature.shape().begin(), feature.shape().end()},
                .is_text = feature.type() == Feature::TEXT,
                .lookup = feature.in_sequence() ? kFeatureListsFirst : kContextFirst};
  if (feature.has_fill()) column.append_default = std::bind_front(AppendFill, std::cref(feature));
  return column;
}

// Zero if a size is zero or invalid.
size_t UnitOf(const Column& column) {
  return ItemCount({column.shape.begin() + column.any_length(), column.shape.end()}).value_or(0);
}

// False if the Feature has no list at all.
StatusOr<bool> AppendFeature(Column& column, std::string_view feature) {
  HR_ASSIGN_OR_RETURN(const ListKind kind, AppendValues(feature, column.values));
  if (kind == column.kind || kind == ListKind::kNone) return kind == column.kind;
  return DataError("it holds ", DTypeName(DTypeOf(kind)), " values, not ",
                   DTypeName(DTypeOf(column.kind)));
}

Status AppendSteps(Column& column, std::string_view feature_list) {
  const Shape& shape = column.shape;
  if (shape.empty()) return DataError("it is a feature list; give it a shape such as [None]");
  const size_t wanted = column.any_length() ? column.unit : column.unit / shape[0];
  HR_ASSIGN_OR_RETURN(const std::vector<std::string_view> steps, ListSteps(feature_list));
  for (size_t step = 0; step < steps.size(); ++step) {
    const size_t before = column.values.Count(column.kind);
    HR_RETURN_IF_ERROR(AppendFeature(column, steps[step]).status());
    const size_t count = column.values.Count(column.kind) - before;
    if (count == wanted) continue;
    return DataError("step ", step, " has ", count, " values, but shape ", ShapeText(shape),
                     " has ", wanted, " for each step; without features=, steps may differ");
  }
  return {};
}

// Checks the values that were appended last, and ends their record.
Status EndRecord(Column& column) {
  const size_t start = column.Start(column.ends.size());
  const size_t end = column.ends.emplace_back(column.values.Count(column.kind));
  const size_t count = end - start;
  if (column.any_length() && column.unit > 0 ? count % column.unit != 0 : count != column.unit) {
    const char* hint = column.lookup == Column::Lookup::kContextOnly
                           ? "; a VarLenFeature takes any number"
                           : "; a shape of [None] takes any number";
    return DataError("it has ", count, " values, which do not fit shape ", ShapeText(column.shape),
                     column.any_length() ? "" : hint);
  }
  for (size_t i = start; column.is_text && i < end; ++i) {
    if (!IsUtf8(column.values.strings[i])) return DataError("it is not UTF-8 text; ask for bytes");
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
  Column column = ColumnFor(feature);
  column.unit = UnitOf(column);
  // One axis is left for a batch.
  if (column.unit == 0 || column.shape.size() >= kRankMax) {
    return InvalidArgument("its shape cannot be ", ShapeText(column.shape));
  }
  if (!column.append_default) return {};
  column.append_default(column.values);
  const Status status = EndRecord(column);
  return status.ok() ? status : InvalidArgument("its default is wrong: ", status.message());
}

Status InFeature(std::string_view name, const Status& status) {
  return WithContext(status, "feature " + Quoted(name));
}

}  // namespace

Status Validate(std::span<const Feature> features) {
  Columns columns;
  for (const Feature& feature : features) {
    HR_RETURN_IF_ERROR(columns.AddColumn(ColumnFor(feature)));
    HR_RETURN_IF_ERROR(InFeature(feature.name(), ValidateOne(feature)));
  }
  return {};
}

Columns::Columns(std::span<const Feature> features) {
  columns_.reserve(features.size());
  for (const Feature& feature : features) AddColumn(ColumnFor(feature)).IgnoreError();
}

Status Columns::AddColumn(Column column) {
  if (!indices_.emplace(Piece(column.name), columns_.size()).second) {
    return InFeature(column.name, InvalidArgument("it is given twice"));
  }
  column.unit = UnitOf(column);
  columns_.push_back(std::move(column));
  return {};
}

Status Columns::Add(std::string_view record) {
  HR_RETURN_IF_ERROR(ListEntries(record, entries_));
  found_.assign(columns_.size(), nullptr);
  for (const Entry& entry : entries_) {
    const auto index = indices_.find(Piece(entry.name));
    if (index == indices_.end()) continue;
    const Column::Lookup lookup = columns_[index->second].lookup;
    if (entry.in_sequence && lookup == Column::Lookup::kContextOnly) continue;
    const bool preferred = lookup == Column::Lookup::kFeatureListsFirst;
    const Entry*& found = found_[index->second];
    if (!found || entry.in_sequence == preferred || found->in_sequence != preferred) found = &entry;
  }
  for (size_t i = 0; i < columns_.size(); ++i) {
    const Status status = Append(columns_[i], found_[i]);
    if (!status.ok()) return InFeature(columns_[i].name, status);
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
  if (!present && column.append_default) column.append_default(column.values);
  if (!entry && !column.append_default) return Missing(entries_);
  return EndRecord(column);
}

void Columns::Clear() {
  for (Column& column : columns_) {
    column.values.Shrink(column.kind, 0);
    column.ends.clear();
  }
}

}  // namespace headrace::example
