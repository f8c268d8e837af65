#include "headrace/formats/example/elements.h"

#include <map>

#include "headrace/io/utf8.h"
#include "headrace/tensor/packed_nest.h"

namespace headrace::example {
namespace {

using Records = std::span<const Buffer* const>;

// A small value is copied, so that it does not keep a large record in memory.
Blob MakeBlob(Blob::Kind kind, std::string_view value, const Buffer& record) {
  // A default lies outside the record, and so has an offset beyond its size.
  const size_t offset =
      reinterpret_cast<uintptr_t>(value.data()) - reinterpret_cast<uintptr_t>(record.data());
  const bool shares = offset < record.size() && value.size() >= record.size() / 2;
  return {kind, shares ? record.Slice(offset, value.size()) : Buffer::CopyOf(value)};
}

StatusOr<Element> MakeNumbers(ListKind kind, const Values& values, Shape shape,
                              Allocator& allocator) {
  const std::string_view bytes = values.NumberBytes(kind);
  HR_ASSIGN_OR_RETURN(Buffer data, allocator.Allocate(bytes.size()));
  CopyBytes(bytes, data.data());
  return Element(Tensor(DTypeOf(kind), std::move(shape), std::move(data)));
}

Status CheckLengths(const Column& column) {
  for (size_t row = 1; row < column.ends.size(); ++row) {
    const size_t count = column.Length(row);
    if (count == column.ends[0]) continue;
    return DataError("feature ", Quoted(column.name), " has ", column.ends[0],
                     " values in row 0 but ", count, " in row ", row,
                     "; call parse_example() first, and then padded_batch()");
  }
  return {};
}

StatusOr<Element> MakeItem(const Column& column, Records records, bool is_batch,
                           Allocator& allocator) {
  const std::vector<std::string_view>& strings = column.values.strings;
  if (column.kind == ListKind::kBytes && column.shape.empty()) {
    const Blob::Kind kind = column.is_text ? Blob::Kind::kText : Blob::Kind::kBytes;
    if (!is_batch) return Element(MakeBlob(kind, strings[0], *records[0]));
    Nest list{.kind = Nest::Kind::kList};
    list.items.reserve(records.size());
    for (size_t row = 0; row < records.size(); ++row) {
      list.items.emplace_back(MakeBlob(kind, strings[row], *records[row]));
    }
    return Element(std::move(list));
  }

  Shape shape = column.shape;
  if (column.any_length()) {
    HR_RETURN_IF_ERROR(CheckLengths(column));
    shape[0] = static_cast<int64_t>(column.ends[0] / column.unit);
  }
  if (is_batch) shape.insert(shape.begin(), std::ssize(records));
  if (column.kind != ListKind::kBytes) {
    return MakeNumbers(column.kind, column.values, std::move(shape), allocator);
  }
  return Element(Tensor(column.is_text ? DType::kText : DType::kBytes, std::move(shape),
                        std::vector<std::string>(strings.begin(), strings.end())));
}

StatusOr<Element> MakeDict(const Columns& columns, Records records, bool is_batch,
                           Allocator& allocator) {
  Nest dict;
  dict.keys.reserve(columns.columns().size());
  dict.items.reserve(columns.columns().size());
  for (const Column& column : columns.columns()) {
    dict.keys.emplace_back(std::string(column.name));
    HR_ASSIGN_OR_RETURN(dict.items.emplace_back(), MakeItem(column, records, is_batch, allocator));
  }
  return Element(std::move(dict));
}

// Makes the value of each entry of one record. Lists are packed once it has many values.
class EntryParser {
 public:
  EntryParser(const Buffer& record, Allocator& allocator)
      : record_(record), allocator_(allocator) {}

  StatusOr<Element> Parse(const Entry& entry) {
    if (!entry.in_sequence) return ParseFeature(entry.value);
    HR_ASSIGN_OR_RETURN(const std::vector<std::string_view> steps, ListSteps(entry.value));
    return MakeList(steps, [this](std::string_view step) { return ParseFeature(step); });
  }

 private:
  StatusOr<Element> ParseFeature(std::string_view feature) {
    Values values;
    HR_ASSIGN_OR_RETURN(const ListKind kind, AppendValues(feature, values));
    if (kind == ListKind::kFloat || kind == ListKind::kInt64) {
      return MakeNumbers(kind, values, {static_cast<int64_t>(values.Count(kind))}, allocator_);
    }
    return MakeList(values.strings, [this](std::string_view value) -> StatusOr<Element> {
      return Element(MakeBlob(Blob::Kind::kBytes, value, record_));
    });
  }

  template <typename Make>
  StatusOr<Element> MakeList(std::span<const std::string_view> parts, Make make_item) {
    values_ += parts.size();
    if (values_ > kUnpackedValuesMax) {
      NestPacker list(Nest::Kind::kList);
      for (const std::string_view part : parts) {
        HR_ASSIGN_OR_RETURN(const Element item, make_item(part));
        list.Add(item);
      }
      return std::move(list).Finish();
    }
    Nest list{.kind = Nest::Kind::kList};
    for (const std::string_view part : parts) {
      HR_ASSIGN_OR_RETURN(list.items.emplace_back(), make_item(part));
    }
    return Element(std::move(list));
  }

  const Buffer& record_;
  Allocator& allocator_;
  size_t values_ = 0;  // In the lists that have been begun.
};

}  // namespace

StatusOr<Element> MakeSample(const Columns& columns, const Buffer& record, Allocator& allocator) {
  const Buffer* const records = &record;
  return MakeDict(columns, {&records, 1}, /*is_batch=*/false, allocator);
}

StatusOr<Element> MakeBatch(const Columns& columns, Records records, Allocator& allocator) {
  return MakeDict(columns, records, /*is_batch=*/true, allocator);
}

StatusOr<Element> ParseAll(const Buffer& record, Allocator& allocator) {
  std::vector<Entry> entries;
  HR_RETURN_IF_ERROR(ListEntries(record.view(), entries));
  std::map<std::string_view, Entry> sorted;
  for (const Entry& entry : entries) {
    Entry& kept = sorted.try_emplace(entry.name, entry).first->second;
    if (kept.in_sequence != entry.in_sequence) {
      return DataError(Quoted(entry.name), " is both a feature and a feature list; choose one ",
                       "with features=");
    }
    kept = entry;
  }
  Nest dict;
  EntryParser parser(record, allocator);
  for (const auto& [name, entry] : sorted) {
    if (!IsUtf8(name)) return DataError("a feature's name is not UTF-8 text");
    dict.keys.emplace_back(std::string(name));
    HR_ASSIGN_OR_RETURN(dict.items.emplace_back(), parser.Parse(entry));
  }
  return Element(std::move(dict));
}

}  // namespace headrace::example
