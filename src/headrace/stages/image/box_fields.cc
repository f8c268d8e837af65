#include "headrace/stages/image/box_fields.h"

#include "headrace/tensor/cast.h"

namespace headrace {
namespace {

// Null unless `value` is a list or a tuple.
const Nest* AsSequence(const Element& value) {
  const Nest* nest = value.As<Nest>();
  return nest && nest->kind != Nest::Kind::kDict ? nest : nullptr;
}

// False unless `value` is numbers of exactly that shape.
bool AppendBoxNumbers(const Element& value, std::span<const int64_t> shape,
                      std::vector<double>& numbers) {
  if (const auto* array = value.As<Tensor>()) {
    if (!std::ranges::equal(array->shape(), shape)) return false;
    const StatusOr<Tensor> wide = Cast(*array, DType::kFloat64, HeapAllocator());
    if (!wide.ok()) return false;
    const size_t start = numbers.size();
    numbers.resize(start + wide->data().size() / sizeof(double));
    CopyBytes(wide->data().view(), reinterpret_cast<char*>(numbers.data() + start));
    return true;
  }
  if (shape.empty()) {
    if (const auto* real = value.As<double>()) numbers.push_back(*real);
    if (const auto* whole = value.As<int64_t>()) numbers.push_back(static_cast<double>(*whole));
    return value.As<double>() || value.As<int64_t>();
  }
  const Nest* list = AsSequence(value);
  return list && std::ssize(list->items) == shape[0] &&
         std::ranges::all_of(list->items, [&](const Element& item) {
           return AppendBoxNumbers(item, shape.subspan(1), numbers);
         });
}

std::optional<int64_t> CountBoxRows(const Element& value) {
  if (value.As<std::monostate>()) return 0;
  if (const Nest* list = AsSequence(value)) return std::ssize(list->items);
  const auto* array = value.As<Tensor>();
  return array && !array->shape().empty() ? std::optional(array->shape()[0]) : std::nullopt;
}

StatusOr<Tensor> KeepRowsOfArray(const Tensor& array, std::span<const int64_t> rows,
                                 Allocator& allocator) {
  Shape shape = array.shape();
  const size_t count = shape[0];
  shape[0] = std::ssize(rows);
  if (IsString(array.dtype())) {
    const size_t row_items = array.strings().size() / count;
    std::vector<std::string> strings;
    for (const int64_t row : rows) {
      const auto items = array.strings().subspan(row * row_items, row_items);
      strings.insert(strings.end(), items.begin(), items.end());
    }
    return Tensor(array.dtype(), std::move(shape), std::move(strings));
  }
  const size_t row_bytes = array.data().size() / count;
  HR_ASSIGN_OR_RETURN(Buffer data, allocator.Allocate(rows.size() * row_bytes));
  for (size_t i = 0; i < rows.size(); ++i) {
    CopyBytes(array.data().view().substr(rows[i] * row_bytes, row_bytes),
              data.data() + i * row_bytes);
  }
  return Tensor(array.dtype(), std::move(shape), std::move(data));
}

}  // namespace

StatusOr<std::vector<double>> NumbersOfBoxes(const Element& boxes) {
  std::vector<double> numbers;
  const std::optional<int64_t> count = CountBoxRows(boxes);
  if (count == 0 || (count && AppendBoxNumbers(boxes, Shape{*count, 4}, numbers))) return numbers;
  std::string found = boxes.Describe();
  if (const Nest* list = AsSequence(boxes)) {  // The numbers end within the first row at fault.
    const size_t row = numbers.size() / 4;
    absl::StrAppend(&found, " whose item ", row, " is ", list->items[row].Describe());
  }
  return DataError("it is ", found,
                   ", but boxes are [N, 4]: an array or lists of integers, float32 or float64");
}

StatusOr<Element> KeepRows(const Element& labels, const KeptBoxes& kept, Allocator& allocator) {
  if (CountBoxRows(labels) != kept.count_before) {
    return DataError("it is ", labels.Describe(), ", but needs one row for each of the ",
                     kept.count_before, " boxes");
  }
  if (labels.As<std::monostate>()) return Element(Nest{.kind = Nest::Kind::kList});
  if (std::ssize(kept.rows) == kept.count_before) return labels;
  if (const auto* array = labels.As<Tensor>()) {
    HR_ASSIGN_OR_RETURN(Tensor rows, KeepRowsOfArray(*array, kept.rows, allocator));
    return Element(std::move(rows));
  }
  const Nest& list = *labels.As<Nest>();
  Nest rows{.kind = list.kind};
  for (const int64_t row : kept.rows) rows.items.push_back(list.items[row]);
  return Element(std::move(rows));
}

}  // namespace headrace
