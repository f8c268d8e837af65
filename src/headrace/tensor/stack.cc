#include "headrace/tensor/stack.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "headrace/base/host_limits.h"

namespace headrace {
namespace {

using Rows = std::span<Element* const>;

constexpr uint64_t kBatchBytesMax = uint64_t{64} << 30;

// The type of a plain number or of a tensor with no axes.
std::optional<DType> ScalarType(const Element& element) {
  if (element.As<bool>()) return DType::kBool;
  if (element.As<int64_t>()) return DType::kInt64;
  if (element.As<double>()) return DType::kFloat64;
  const auto* tensor = element.As<Tensor>();
  if (tensor && tensor->shape().empty() && !IsString(tensor->dtype())) return tensor->dtype();
  return std::nullopt;
}

std::string_view ScalarBytes(const Element& element) {
  return std::visit(
      []<typename T>(const T& value) -> std::string_view {
        if constexpr (std::is_arithmetic_v<T>) {
          return {reinterpret_cast<const char*>(&value), sizeof value};
        } else if constexpr (std::is_same_v<T, Tensor>) {
          return value.data().view();
        } else {
          return {};
        }
      },
      element.value());
}

bool IsListed(const Element& element) { return element.As<Blob>() || element.As<std::monostate>(); }

bool LieSideBySide(Rows rows) {
  const Buffer& first = rows[0]->As<Tensor>()->data();
  for (size_t i = 0; i < rows.size(); ++i) {
    const Buffer& data = rows[i]->As<Tensor>()->data();
    if (data.frozen() || data.owner() != first.owner()) return false;
    if (data.data() != first.data() + i * first.size()) return false;
  }
  return true;
}

class Stacker {
 public:
  Stacker(Allocator& allocator, const std::function<std::string(size_t)>& describe_row)
      : allocator_(allocator), describe_row_(describe_row) {}

  StatusOr<Element> Run(Rows rows) {
    if (rows[0]->As<Nest>()) return StackNests(rows);
    if (ScalarType(*rows[0])) return StackScalars(rows);
    if (rows[0]->As<Tensor>()) return StackTensors(rows);
    Nest list{.kind = Nest::Kind::kList};
    for (size_t i = 0; i < rows.size(); ++i) {
      if (!IsListed(*rows[i])) return Mismatch(rows, i);
      list.items.push_back(*rows[i]);
    }
    return Element(std::move(list));
  }

 private:
  StatusOr<Element> StackNests(Rows rows) {
    const Nest& first = *rows[0]->As<Nest>();
    for (size_t i = 1; i < rows.size(); ++i) {
      const Nest* nest = rows[i]->As<Nest>();
      if (!nest || nest->kind != first.kind || nest->items.size() != first.items.size()) {
        return Mismatch(rows, i);
      }
    }
    Nest batch{.kind = first.kind, .keys = first.keys, .host_type = first.host_type};
    for (size_t item = 0; item < first.items.size(); ++item) {
      const Key key = KeyAt(first, item);
      const std::vector<Element*> column = ColumnOf(rows, key, item);
      if (column.size() < rows.size()) return Mismatch(rows, column.size());
      path_.push_back(key);
      HR_ASSIGN_OR_RETURN(batch.items.emplace_back(), Run(column));
      path_.pop_back();
    }
    return Element(std::move(batch));
  }

  StatusOr<Element> StackScalars(Rows rows) {
    // Python code mixes 1 and 1.5 freely, so plain ints among floats become floats.
    const bool has_floats = std::ranges::any_of(
        rows, [](const Element* row) { return ScalarType(*row) == DType::kFloat64; });
    const DType dtype = has_floats ? DType::kFloat64 : *ScalarType(*rows[0]);
    const size_t size = ItemSize(dtype);
    HR_ASSIGN_OR_RETURN(Buffer data, allocator_.Allocate(size * rows.size()));
    for (size_t i = 0; i < rows.size(); ++i) {
      const int64_t* integer = rows[i]->As<int64_t>();
      if (has_floats && integer) {
        const StatusOr<double> number = ExactFloat(*integer);
        if (!number.ok()) {
          return WithContext(number.status(), "batch: " + Field() + " in " + describe_row_(i));
        }
        *rows[i] = Element(*number);
      }
      if (ScalarType(*rows[i]) != ScalarType(*rows[0])) return Mismatch(rows, i);
    }
    for (size_t i = 0; i < rows.size(); ++i) {
      CopyBytes(ScalarBytes(*rows[i]), data.data() + i * size);
    }
    return Element(Tensor(dtype, {static_cast<int64_t>(rows.size())}, std::move(data)));
  }

  StatusOr<Element> StackTensors(Rows rows) {
    const Tensor& first = *rows[0]->As<Tensor>();
    for (size_t i = 1; i < rows.size(); ++i) {
      const Tensor* tensor = rows[i]->As<Tensor>();
      if (!tensor || tensor->dtype() != first.dtype() || tensor->shape() != first.shape()) {
        return Mismatch(rows, i);
      }
    }
    if (first.shape().size() >= kRankMax) return DataError("batch: more than ", kRankMax, " axes");
    Shape shape = first.shape();
    shape.insert(shape.begin(), static_cast<int64_t>(rows.size()));
    if (IsString(first.dtype())) {
      std::vector<std::string> strings;
      for (const Element* row : rows) {
        std::ranges::copy(row->As<Tensor>()->strings(), std::back_inserter(strings));
      }
      return Element(Tensor(first.dtype(), std::move(shape), std::move(strings)));
    }
    const size_t row_bytes = first.data().size();
    Buffer data;
    if (LieSideBySide(rows)) {
      data = first.data().Slice(0, row_bytes * rows.size());
    } else {
      HR_RETURN_IF_ERROR(CheckBatchBytes(rows.size(), row_bytes));
      HR_ASSIGN_OR_RETURN(data, allocator_.Allocate(row_bytes * rows.size()));
      for (size_t i = 0; i < rows.size(); ++i) {
        CopyBytes(rows[i]->As<Tensor>()->data().view(), data.data() + i * row_bytes);
      }
    }
    return Element(Tensor(first.dtype(), std::move(shape), std::move(data)));
  }

  std::string Field() const {
    std::string field = path_.empty() ? "the sample" : "field ";
    for (const Key& key : path_) field += DescribeKey(key);
    return field;
  }

  Status Mismatch(Rows rows, size_t row) const {
    const Nest* nest = rows[0]->As<Nest>();
    const bool may_be_gap = rows[0]->As<std::monostate>() || rows[row]->As<std::monostate>() ||
                            (nest && nest->kind == Nest::Kind::kDict);
    return DataError("batch: ", Field(), " is ", rows[0]->Describe(), " in ", describe_row_(0),
                     " but ", rows[row]->Describe(), " in ", describe_row_(row),
                     "; make them alike before batch(), or pass collate=",
                     may_be_gap ? "; a file source's fill= replaces what is null or missing" : "");
  }

  Allocator& allocator_;
  const std::function<std::string(size_t)>& describe_row_;
  std::vector<Key> path_;
};

// Checks every column against the first one, whose length goes to `rows`.
Status CheckColumns(const Element& element, const std::string& path, std::optional<int64_t>& rows) {
  if (const auto* nest = element.As<Nest>()) {
    for (size_t i = 0; i < nest->items.size(); ++i) {
      const Key key = KeyAt(*nest, i);
      HR_RETURN_IF_ERROR(CheckColumns(nest->items[i], path + DescribeKey(key), rows));
    }
    return {};
  }
  const auto* tensor = element.As<Tensor>();
  if (!tensor || tensor->shape().empty()) {
    return InvalidArgument(path, " is ", element.Describe(), ", not an array with rows");
  }
  if (rows && *rows != tensor->shape()[0]) {
    return InvalidArgument(path, " has ", tensor->shape()[0], " rows, but those before it have ",
                           *rows);
  }
  rows = tensor->shape()[0];
  return {};
}

}  // namespace

Status CheckBatchBytes(uint64_t rows, uint64_t row_bytes) {
  const Status status = row_bytes > kBatchBytesMax / rows ? Error(StatusCode::kResourceExhausted,
                                                                  "it is over the limit of 64 GiB")
                                                          : CheckMemoryAvailable(rows * row_bytes);
  if (status.ok()) return {};
  return WithContext(status, absl::StrCat("a batch of ", rows, " rows of ", row_bytes, " bytes"));
}

StatusOr<double> ExactFloat(int64_t integer) {
  const auto number = static_cast<double>(integer);
  if (number < 0x1p63 && static_cast<int64_t>(number) == integer) return number;
  return DataError("the int ", integer,
                   " is among floats, and no float64 equals it; make them all of one type");
}

StatusOr<Element> Stack(Rows rows, Allocator& allocator,
                        const std::function<std::string(size_t)>& describe_row) {
  return Stacker(allocator, describe_row).Run(rows);
}

Element SliceBatch(const Element& batch, size_t first, size_t count) {
  if (const auto* tensor = batch.As<Tensor>(); tensor && !tensor->shape().empty()) {
    Shape shape = tensor->shape();
    const auto rows = static_cast<size_t>(std::exchange(shape[0], count));
    if (first > rows || count > rows - first || rows == 0) return {};
    if (IsString(tensor->dtype())) {
      const size_t each = tensor->strings().size() / rows;
      const auto kept = std::span(tensor->strings()).subspan(first * each, count * each);
      return Element(Tensor(tensor->dtype(), shape, std::vector(kept.begin(), kept.end())));
    }
    const size_t each = tensor->data().size() / rows;
    return Element(
        Tensor(tensor->dtype(), shape, tensor->data().Slice(first * each, count * each)));
  }
  const auto* nest = batch.As<Nest>();
  if (!nest) return {};
  Nest part{.kind = nest->kind, .keys = nest->keys, .host_type = nest->host_type};
  for (size_t i = 0; i < nest->items.size(); ++i) {
    if (!IsListed(nest->items[i])) {
      part.items.push_back(SliceBatch(nest->items[i], first, count));
    } else if (i - first < count) {
      part.items.push_back(nest->items[i]);
    }
  }
  return Element(std::move(part));
}

StatusOr<int64_t> CountRows(const Element& columns) {
  std::optional<int64_t> rows;
  HR_RETURN_IF_ERROR(CheckColumns(columns, "arrays", rows));
  if (!rows) return InvalidArgument("there are no arrays");
  return *rows;
}

Element SliceRow(const Element& columns, int64_t index) {
  if (const auto* nest = columns.As<Nest>()) {
    Nest row{.kind = nest->kind, .keys = nest->keys, .host_type = nest->host_type};
    row.items.reserve(nest->items.size());
    for (const Element& item : nest->items) row.items.push_back(SliceRow(item, index));
    return Element(std::move(row));
  }
  Tensor row = columns.As<Tensor>()->Row(index);
  if (IsString(row.dtype()) && row.shape().empty()) {
    const auto kind = row.dtype() == DType::kText ? Blob::Kind::kText : Blob::Kind::kBytes;
    return Element(Blob{kind, Buffer::CopyOf(row.strings()[0])});
  }
  row.Freeze();
  return Element(std::move(row));
}

}  // namespace headrace
