// Lookup tables that are filled once.
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "headrace/io/regular_file.h"
#include "headrace/ops/families.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

// The bytes of a string or a number, so that one kind of table serves every type.
absl::string_view BytesAt(const Tensor& tensor, int64_t index) {
  if (IsString(tensor.dtype())) return tensor.strings()[index];
  const size_t size = ItemSize(tensor.dtype());
  return {Items<char>(tensor) + index * size, size};
}

struct Entries {
  Tensor keys;
  Tensor values;
  absl::flat_hash_map<absl::string_view, int64_t> places;  // Refers to `keys`.
};

// It belongs to its node, and lasts as long as that or a handle does. Thread-safe.
class Table final : public Object {
 public:
  Table(Type key_type, Type value_type) : key_type_(key_type), value_type_(value_type) {}
  Type type() const override { return Type::kResource; }

  Type key_type() const { return key_type_; }
  Type value_type() const { return value_type_; }

  Status CheckTypes(const Value& keys, const Value& values) const {
    if (keys.type() == key_type_ && values.type() == value_type_) return {};
    return InvalidArgument("the table is from ", TypeName(key_type_), " to ", TypeName(value_type_),
                           ", not from ", TypeName(keys.type()), " to ", TypeName(values.type()));
  }

  // An initialiser may run again, with the same entries.
  Status Fill(std::unique_ptr<const Entries> entries) {
    const std::lock_guard lock(mutex_);
    if (!entries_) {
      entries_ = std::move(entries);
      return {};
    }
    bool is_same = entries->places.size() == entries_->places.size();
    for (const auto& [key, place] : entries->places) {
      const auto old = entries_->places.find(key);
      is_same = is_same && old != entries_->places.end() &&
                BytesAt(entries_->values, old->second) == BytesAt(entries->values, place);
    }
    if (is_same) return {};
    return Error(StatusCode::kFailedPrecondition, "the table already has other entries");
  }

  // Null until it is filled. After that they never change.
  const Entries* entries() const {
    const std::lock_guard lock(mutex_);
    return entries_.get();
  }

 private:
  const Type key_type_;
  const Type value_type_;
  mutable std::mutex mutex_;
  std::unique_ptr<const Entries> entries_;  // Guarded by mutex_.
};

Status NotATable() { return InvalidArgument("the handle is not a table's"); }

Kernel MakeTable(Setup& setup) {
  AttrReader& attrs = setup.attrs;
  // Other nodes and sessions cannot find it by name.
  attrs.String("container", "");
  attrs.String("shared_name", "");
  attrs.Bool("use_node_name_sharing", false);
  const Type key_type = attrs.TypeAt("key_dtype");
  attrs.Require(key_type == Type::kString || key_type == Type::kInt32 || key_type == Type::kInt64,
                "key_dtype", "string, int32 or int64");
  return Returning(Value(std::make_shared<Table>(key_type, attrs.TypeAt("value_dtype"))));
}

Status FillTable(Table& table, const Tensor& keys, const Tensor& values) {
  HR_RETURN_IF_ERROR(table.CheckTypes(keys, values));
  HR_RETURN_IF_ERROR(CheckSameShape(keys.shape(), values.shape()));
  auto entries = std::make_unique<Entries>(Entries{keys, values});
  const int64_t count = Count(entries->keys);
  entries->places.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = entries->places.emplace(BytesAt(entries->keys, i), i).first->second;
    if (BytesAt(entries->values, first) != BytesAt(entries->values, i)) {
      return Error(StatusCode::kFailedPrecondition, "the keys at ", first, " and ", i,
                   " are the same, but their values differ");
    }
  }
  return table.Fill(std::move(entries));
}

Status Import(Call& call, Table& table) { return FillTable(table, call.in(1), call.in(2)); }

// Which part of each line of a vocabulary file is read.
struct FileColumn {
  static constexpr int64_t kWholeLine = -2;
  static constexpr int64_t kLineNumber = -1;

  int64_t index = kWholeLine;
  int64_t first_number = 0;
  std::string delimiter;
};

StatusOr<Tensor> ReadColumn(const Device& device, std::span<const absl::string_view> lines,
                            const FileColumn& column, Type type) {
  const Shape shape = {std::ssize(lines)};
  std::vector<std::string> numbers(column.index == FileColumn::kLineNumber ? lines.size() : 0);
  std::vector<std::string_view> cells;
  for (absl::string_view cell : lines) {
    const size_t line = cells.size();
    if (column.index == FileColumn::kLineNumber) {
      cell = numbers[line] = absl::StrCat(column.first_number + static_cast<int64_t>(line));
    } else if (column.index >= 0) {
      const std::vector<absl::string_view> parts = absl::StrSplit(cell, column.delimiter[0]);
      if (column.index >= std::ssize(parts)) {
        return InvalidArgument("line ", line + 1, " has no column ", column.index);
      }
      cell = parts[column.index];
    }
    cells.emplace_back(cell.data(), cell.size());
  }
  if (type == Type::kString) return StringsOf(device, shape, cells);
  HR_ASSIGN_OR_RETURN(const DType dtype, DTypeOf(type));
  const bool is_real = IsReal(dtype);
  HR_ASSIGN_OR_RETURN(const Tensor wide,
                      NewTensor(device, is_real ? DType::kFloat64 : DType::kInt64, shape));
  for (size_t line = 0; line < cells.size(); ++line) {
    const absl::string_view cell = Piece(cells[line]);
    if (is_real ? absl::SimpleAtod(cell, reinterpret_cast<double*>(wide.data().data()) + line)
                : absl::SimpleAtoi(cell, reinterpret_cast<int64_t*>(wide.data().data()) + line)) {
      continue;
    }
    return InvalidArgument("line ", line + 1, " has ", Quoted(cells[line]), ", which is no number");
  }
  return Convert(device, wide, dtype);
}

// With a `count` of -1, all lines count.
Status FillFromText(const Device& device, Table& table, absl::string_view text, int64_t count,
                    const FileColumn& key, const FileColumn& value) {
  std::vector<absl::string_view> lines;
  while (!text.empty() && std::ssize(lines) != count) {
    const absl::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    lines.push_back(absl::StripSuffix(line, "\r"));
    if (lines.back().empty()) return InvalidArgument("line ", lines.size(), " is empty");
  }
  if (std::ssize(lines) < count) {
    return InvalidArgument("it has ", lines.size(), " lines, but vocab_size is ", count);
  }
  HR_ASSIGN_OR_RETURN(const Tensor keys, ReadColumn(device, lines, key, table.key_type()));
  HR_ASSIGN_OR_RETURN(const Tensor values, ReadColumn(device, lines, value, table.value_type()));
  return FillTable(table, keys, values);
}

Kernel FromTextFile(Setup& setup) {
  AttrReader& attrs = setup.attrs;
  FileColumn key{attrs.Int("key_index"), attrs.Int("offset", 0), attrs.String("delimiter", "\t")};
  FileColumn value{attrs.Int("value_index"), key.first_number, key.delimiter};
  attrs.Require(key.index >= FileColumn::kWholeLine, "key_index", "at least -2");
  attrs.Require(value.index >= FileColumn::kWholeLine, "value_index", "at least -2");
  attrs.Require(key.first_number < INT64_MAX / 2, "offset", "below 2^62");
  attrs.Require(key.delimiter.size() == 1, "delimiter", "one byte");
  const auto run = [key, value, count = attrs.Int("vocab_size", -1)](Call& call) -> Status {
    auto* table = call.inputs[0].As<Table>();
    if (!table) return NotATable();
    HR_ASSIGN_OR_RETURN(const std::string_view name, OneString(call.in(1), "filename"));
    HR_ASSIGN_OR_RETURN(const std::string path, call.device.files.Resolve(std::string(name)));
    HR_ASSIGN_OR_RETURN(const Buffer text, ReadFile(path, call.device.tensor_bytes_max));
    return WithContext(FillFromText(call.device, *table, Piece(text.view()), count, key, value),
                       path);
  };
  return OnTensors(run, 1);
}

Status LookUp(Call& call, Table& table) {
  HR_RETURN_IF_ERROR(table.CheckTypes(call.inputs[1], call.inputs[2]));
  HR_RETURN_IF_ERROR(CheckRank(call.in(2), 0, "default_value"));
  const Entries* entries = table.entries();
  if (!entries) return Error(StatusCode::kFailedPrecondition, "the table is not initialised");
  const Tensor& keys = call.in(1);
  const int64_t count = Count(keys);
  const auto value_for = [&](int64_t index) {
    const auto found = entries->places.find(BytesAt(keys, index));
    const absl::string_view bytes = found == entries->places.end()
                                        ? BytesAt(call.in(2), 0)
                                        : BytesAt(entries->values, found->second);
    return std::string_view(bytes.data(), bytes.size());
  };
  const DType dtype = call.in(2).dtype();
  if (IsString(dtype)) {
    std::vector<std::string_view> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = value_for(i);
    return SetOutput(call, 0, StringsOf(call.device, keys.shape(), values));
  }
  HR_ASSIGN_OR_RETURN(char* to, NewOutput(call, 0, dtype, keys.shape()));
  for (int64_t i = 0; i < count; ++i) CopyBytes(value_for(i), to + i * ItemSize(dtype));
  return {};
}

Status TableSize(Call& call, Table& table) {
  const Entries* entries = table.entries();
  return SetInts(call, 0, Type::kInt64, {}, Shape{entries ? std::ssize(entries->places) : 0});
}

template <Status (*kRun)(Call&, Table&)>
Kernel OnTable(Setup& /*setup*/) {
  const auto run = [](Call& call) {
    auto* table = call.inputs[0].As<Table>();
    return table ? kRun(call, *table) : NotATable();
  };
  return OnTensors(run, 1);
}

}  // namespace

constinit const OpTable kTableOps = {
    {"HashTableV2() -> (table_handle: resource)", MakeTable, true},
    {"LookupTableImportV2(table_handle: resource, keys: Tin, values: Tout) -> ()", OnTable<Import>},
    {"InitializeTableV2(table_handle: resource, keys: Tkey, values: Tval) -> ()", OnTable<Import>},
    {"InitializeTableFromTextFileV2(table_handle: resource, filename: string) -> ()", FromTextFile},
    {"LookupTableFindV2(table_handle: resource, keys: Tin, default_value: Tout) -> (values: Tout)",
     OnTable<LookUp>},
    {"LookupTableSizeV2(table_handle: resource) -> (size: int64)", OnTable<TableSize>},
};

}  // namespace headrace::ops
