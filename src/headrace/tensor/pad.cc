#include "headrace/tensor/pad.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>
#include <vector>

#include "headrace/tensor/packed_nest.h"
#include "headrace/tensor/stack.h"
#include "headrace/tensor/varint.h"

namespace headrace {
namespace {

using Rows = std::span<Element* const>;

template <typename T>
std::string BytesOf(T value) {
  return std::string(RawBytes(value));
}

template <typename T>
std::optional<std::string> WholeNumber(double value) {
  const bool fits = value >= static_cast<double>(std::numeric_limits<T>::min()) &&
                    value < std::ldexp(1, std::numeric_limits<T>::digits);
  if (!fits || value != std::floor(value)) return std::nullopt;
  return BytesOf(static_cast<T>(value));
}

uint16_t HalfBits(double value) {
  if (std::isnan(value)) return 0x7e00;
  const double size = std::min(std::abs(value), 65536.0);  // 65536 becomes infinity.
  const int exponent = size < 0x1p-14 ? -14 : std::ilogb(size);
  const auto bits = ((exponent + 14) << 10) + std::lrint(std::ldexp(size, 10 - exponent));
  return static_cast<uint16_t>(bits | (std::signbit(value) ? 0x8000 : 0));
}

// One item of `dtype`, if that can hold `value`.
std::optional<std::string> Item(DType dtype, double value) {
  const auto single = static_cast<float>(value);
  // By DType.
  constexpr std::array kIntegerTypes = {
      WholeNumber<bool>,     WholeNumber<int8_t>,   WholeNumber<int16_t>,
      WholeNumber<int32_t>,  WholeNumber<int64_t>,  WholeNumber<uint8_t>,
      WholeNumber<uint16_t>, WholeNumber<uint32_t>, WholeNumber<uint64_t>};
  if (dtype <= DType::kUint64) return kIntegerTypes[static_cast<size_t>(dtype)](value);
  switch (dtype) {
    case DType::kFloat16:
      return BytesOf(HalfBits(value));
    case DType::kBfloat16:
      return BytesOf(static_cast<uint16_t>(std::bit_cast<uint32_t>(single) >> 16));
    case DType::kFloat32:
      return BytesOf(single);
    case DType::kFloat64:
      return BytesOf(value);
    case DType::kComplex64:
      return BytesOf(single) + BytesOf(0.0F);
    case DType::kComplex128:
      return BytesOf(value) + BytesOf(0.0);
    default:
      return std::nullopt;
  }
}

// The type that holds all items, if every row is a list of plain numbers. Adds to `arrays` each
// row's array in its own type, where that comes cheaply.
std::optional<DType> TypeOfLists(Rows rows, std::vector<std::optional<Tensor>>& arrays) {
  std::optional<DType> widest;
  for (const Element* row : rows) {
    if (!ListLength(*row)) return std::nullopt;
    const auto* packed = row->As<Element::Packed>();
    if (const auto& array = arrays.emplace_back(packed ? (*packed)->ToArray() : std::nullopt)) {
      widest = std::max(widest.value_or(DType::kBool), array->dtype());
      continue;
    }
    bool is_plain = true;
    ForEachItem(*row, [&](const Element& item) {
      is_plain = is_plain && (item.As<int64_t>() || item.As<double>() || item.As<bool>());
      const DType whole = item.As<bool>() ? DType::kBool : DType::kInt64;
      widest = std::max(widest.value_or(DType::kBool), item.As<double>() ? DType::kFloat64 : whole);
    });
    if (!is_plain) return std::nullopt;
  }
  return widest.value_or(DType::kInt64);
}

template <typename T>
Tensor ToArray(const Element& list, DType dtype) {
  const size_t length = ListLength(list).value_or(0);
  const Buffer data = Buffer::Allocate(length * sizeof(T));
  auto* next = reinterpret_cast<T*>(data.data());
  ForEachItem(list, [&](const Element& item) {
    std::visit(
        [&]<typename Value>(const Value& value) {
          if constexpr (std::is_arithmetic_v<Value>) *next++ = static_cast<T>(value);
        },
        item.value());
  });
  return {dtype, {static_cast<int64_t>(length)}, data};
}

Status CheckExactAsFloats(const Element& list) {
  Status status;
  ForEachItem(list, [&](const Element& item) {
    if (const auto* integer = item.As<int64_t>()) status.Update(ExactFloat(*integer).status());
  });
  return status;
}

// Copies an array into the start of each axis of a larger one. T is a string, or a byte of a
// number.
template <typename T>
void CopyInto(std::span<const T> from, std::span<const int64_t> from_shape, std::span<T> to,
              std::span<const int64_t> to_shape) {
  if (from.empty()) return;
  if (from_shape.empty() || std::ranges::equal(from_shape.subspan(1), to_shape.subspan(1))) {
    std::ranges::copy(from, to.begin());
    return;
  }
  const size_t from_step = from.size() / from_shape[0];
  const size_t to_step = to.size() / to_shape[0];
  for (int64_t i = 0; i < from_shape[0]; ++i) {
    CopyInto(from.subspan(i * from_step, from_step), from_shape.subspan(1),
             to.subspan(i * to_step, to_step), to_shape.subspan(1));
  }
}

// Copies of the items of the rows that are lists. None unless the other rows are arrays, and the
// items are text, lists or arrays of one axis.
std::optional<std::vector<Element>> ItemsOfLists(Rows rows) {
  std::vector<Element> items;
  bool fits = true;
  for (const Element* row : rows) {
    if (row->As<Tensor>()) continue;
    if (!ListLength(*row)) return std::nullopt;
    ForEachItem(*row, [&](const Element& item) {
      const auto* blob = item.As<Blob>();
      const auto* array = item.As<Tensor>();
      fits = fits && (ListLength(item) || (array && array->shape().size() == 1) ||
                      (blob && blob->kind == Blob::Kind::kText));
      if (fits) items.push_back(item);
    });
    if (!fits) return std::nullopt;
  }
  return items;
}

Tensor StringScalar(const Blob& blob) {
  return {DType::kText, {}, std::vector{std::string(blob.data.view())}};
}

bool AreAlikeArrays(Rows rows) {
  const Tensor* first = rows[0]->As<Tensor>();
  return std::ranges::all_of(rows, [&](const Element* row) {
    const Tensor* array = row->As<Tensor>();
    return array && array->dtype() == first->dtype() && array->shape() == first->shape();
  });
}

// An empty list does not show how many axes it has, so it takes those of the other rows. The rows
// are arrays and empty lists.
void ShapeEmptyRows(Rows rows) {
  const Tensor* deepest = nullptr;
  for (const Element* row : rows) {
    const Tensor* array = row->As<Tensor>();
    if (array && (!deepest || array->shape().size() > deepest->shape().size())) deepest = array;
  }
  if (!deepest) return;
  const DType dtype = deepest->dtype();
  const size_t rank = deepest->shape().size();
  for (Element* row : rows) {
    const Tensor* array = row->As<Tensor>();
    Shape shape = array ? array->shape() : Shape{0};
    if (array && (shape.empty() || shape.size() == rank || shape.back() > 0)) continue;
    shape.resize(std::max<size_t>(rank, 1), 0);
    *row = Element(IsString(dtype) ? Tensor(dtype, shape, std::vector<std::string>())
                                   : Tensor(dtype, shape, Buffer::Allocate(0)));
  }
}

struct Padder {
  Status Run(Rows rows, const PadRule& rule, const std::string& path) const {
    // A sample that is a list, such as [source, target], has fields as a tuple does.
    HR_RETURN_IF_ERROR(path.empty() && !padding.of_field ? NumbersToArrays(rows)
                                                         : MakeArrays(rows, rule.value, path));
    return rows[0]->As<Nest>() ? PadNests(rows, rule, path) : PadArrays(rows, rule, path);
  }

  Status NumbersToArrays(Rows rows) const {
    const Status status = ListsToArrays(rows);
    if (status.ok()) return {};
    return WithContext(status, "padding: in the batch that starts with " + describe_row(0));
  }

  // Makes an array of each row that is a list, if all their items can be given one shape.
  Status MakeArrays(Rows rows, double value, const std::string& path) const {
    HR_RETURN_IF_ERROR(NumbersToArrays(rows));
    std::optional<std::vector<Element>> items = ItemsOfLists(rows);
    if (!items) return {};
    std::vector<Element*> inner;
    inner.reserve(items->size());
    for (Element& item : *items) {
      if (const auto* blob = item.As<Blob>()) item = Element(StringScalar(*blob));
      inner.push_back(&item);
    }
    const std::function<std::string(size_t)> describe_item = [&](size_t) {
      return describe_row(0);
    };
    if (!inner.empty()) {
      const Padder padder{padding, HeapAllocator(), describe_item};
      HR_RETURN_IF_ERROR(padder.MakeArrays(inner, value, path));
      HR_RETURN_IF_ERROR(padder.PadArrays(inner, {.value = value}, path));
      if (!AreAlikeArrays(inner)) return {};
    }
    Rows rest = inner;
    for (Element* row : rows) {
      const size_t length = ListLength(*row).value_or(0);
      if (length == 0) continue;
      HR_ASSIGN_OR_RETURN(*row, Stack(rest.first(length), HeapAllocator(), describe_item));
      rest = rest.subspan(length);
    }
    ShapeEmptyRows(rows);
    return {};
  }

  Status PadNests(Rows rows, const PadRule& rule, const std::string& path) const {
    const Nest& first = *rows[0]->As<Nest>();
    for (size_t item = 0; item < first.items.size(); ++item) {
      const Key key = KeyAt(first, item);
      const std::vector<Element*> column = ColumnOf(rows, key, item);
      if (column.size() < rows.size()) return {};
      const auto own = path.empty() ? padding.fields.find(key) : padding.fields.end();
      HR_RETURN_IF_ERROR(
          Run(column, own == padding.fields.end() ? rule : own->second, path + DescribeKey(key)));
    }
    return {};
  }

  Status PadArrays(Rows rows, const PadRule& rule, const std::string& path) const {
    const Tensor* first = rows[0]->As<Tensor>();
    if (!first || first->shape().empty()) return {};
    const std::string field = path.empty() ? "the sample" : "field " + path;
    const DType dtype = first->dtype();
    std::vector<const Tensor*> arrays;
    arrays.reserve(rows.size());
    for (const Element* row : rows) arrays.push_back(row->As<Tensor>());
    Shape wanted(first->shape().size(), -1);
    if (rule.length > 0) wanted[0] = rule.length;
    auto [shape, misfit] = FindPaddedShape(arrays, dtype, wanted);
    if (misfit) {
      const Tensor* array = arrays[*misfit];
      if (!array || array->dtype() != dtype || array->shape().size() != shape.size()) return {};
      return DataError("padding: ", field, " is ", array->Describe(), " in ", describe_row(*misfit),
                       ", which is longer than ", rule.length);
    }
    if (rule.multiple > 0) shape[0] += (rule.multiple - shape[0] % rule.multiple) % rule.multiple;
    if (std::ranges::count(arrays, shape, &Tensor::shape) == std::ssize(arrays)) return {};

    const StatusOr<std::string> item =
        IsString(dtype) ? std::string() : PadItem(dtype, rule.value, field);
    if (!item.ok()) return WithContext(item.status(), "padding");
    Shape whole = shape;
    whole.push_back(std::ssize(rows));
    const std::optional<size_t> count = ItemCount(whole);
    if (!count) return DataError("padding: ", field, " would be too large");
    const size_t item_bytes = IsString(dtype) ? sizeof(std::string) : item->size();
    HR_RETURN_IF_ERROR(CheckBatchBytes(rows.size(), *count / rows.size() * item_bytes));
    const Tensor filler = IsString(dtype) ? Tensor(dtype, {}, std::vector{*item})
                                          : Tensor(dtype, {}, Buffer::CopyOf(*item));
    HR_ASSIGN_OR_RETURN(const Tensor batch, StackPadded(arrays, shape, filler, allocator));
    for (int64_t i = 0; i < std::ssize(rows); ++i) *rows[i] = Element(batch.Row(i));
    return {};
  }

  const Padding& padding;
  Allocator& allocator;
  const std::function<std::string(size_t)>& describe_row;
};

}  // namespace

Status ListsToArrays(Rows rows) {
  std::vector<std::optional<Tensor>> arrays;
  const std::optional<DType> dtype = TypeOfLists(rows, arrays);
  if (!dtype) return {};
  for (size_t i = 0; i < rows.size(); ++i) {
    Element* row = rows[i];
    if (const std::optional<Tensor>& array = arrays[i]; array && array->dtype() == dtype) {
      *row = Element(*array);
      continue;
    }
    const Element& list = *row;
    if (dtype == DType::kFloat64) HR_RETURN_IF_ERROR(CheckExactAsFloats(list));
    *row = Element(dtype == DType::kBool    ? ToArray<bool>(list, *dtype)
                   : dtype == DType::kInt64 ? ToArray<int64_t>(list, *dtype)
                                            : ToArray<double>(list, *dtype));
  }
  return {};
}

StatusOr<std::string> PadItem(DType dtype, double value, const std::string& field) {
  if (std::optional<std::string> item = Item(dtype, value)) return *std::move(item);
  return DataError(field, " is ", DTypeName(dtype), ", which cannot hold ", value);
}

void FillWith(const Buffer& data, std::string_view item) {
  if (data.size() == 0) return;
  CopyBytes(item, data.data());
  for (size_t done = item.size(); done < data.size(); done *= 2) {
    CopyBytes(data.view().substr(0, std::min(done, data.size() - done)), data.data() + done);
  }
}

PaddedShape FindPaddedShape(std::span<const Tensor* const> rows, DType dtype, const Shape& wanted) {
  Shape shape = wanted;
  for (size_t i = 0; i < rows.size(); ++i) {
    bool fits = rows[i] && rows[i]->dtype() == dtype && rows[i]->shape().size() == shape.size();
    for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
      if (wanted[axis] < 0) shape[axis] = std::max(shape[axis], rows[i]->shape()[axis]);
      fits = rows[i]->shape()[axis] <= shape[axis];
    }
    if (!fits) return {shape, i};
  }
  return {shape};
}

StatusOr<Tensor> StackPadded(std::span<const Tensor* const> rows, const Shape& row_shape,
                             const Tensor& filler, Allocator& allocator) {
  Shape shape = row_shape;
  shape.insert(shape.begin(), std::ssize(rows));
  const size_t row_items = ItemCount(row_shape).value_or(0);
  if (IsString(filler.dtype())) {
    std::vector<std::string> strings(rows.size() * row_items, filler.strings()[0]);
    for (size_t i = 0; i < rows.size(); ++i) {
      CopyInto<std::string>(rows[i]->strings(), rows[i]->shape(),
                            {strings.data() + i * row_items, row_items}, row_shape);
    }
    return Tensor(filler.dtype(), std::move(shape), std::move(strings));
  }
  const size_t row_bytes = row_items * ItemSize(filler.dtype());
  HR_ASSIGN_OR_RETURN(Buffer data, allocator.Allocate(rows.size() * row_bytes));
  FillWith(data, filler.data().view());
  for (size_t i = 0; i < rows.size(); ++i) {
    CopyInto<char>(rows[i]->data().view(), rows[i]->shape(),
                   {data.data() + i * row_bytes, row_bytes}, row_shape);
  }
  return Tensor(filler.dtype(), std::move(shape), std::move(data));
}

Status PadAlike(Rows rows, const Padding& padding, Allocator& allocator,
                const std::function<std::string(size_t)>& describe_row) {
  for (const auto& [key, rule] : padding.fields) {
    if (Nest* nest = rows[0]->As<Nest>(); nest && nest->Find(key)) continue;
    return DataError("padding: ", describe_row(0), " has no field ", DescribeKey(key), "; it is ",
                     rows[0]->Describe());
  }
  return Padder{padding, allocator, describe_row}.Run(rows, padding.others, "");
}

}  // namespace headrace
