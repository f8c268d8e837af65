#include "headrace/tensor/ragged.h"

#include <algorithm>

#include "headrace/tensor/pad.h"
#include "headrace/tensor/stack.h"
#include "headrace/tensor/varint.h"

namespace headrace {

StatusOr<Element> JoinRagged(std::span<Element* const> rows, Allocator& allocator,
                             const std::function<std::string(size_t)>& describe_row) {
  HR_RETURN_IF_ERROR(ListsToArrays(rows));
  const Tensor* first = rows[0]->As<Tensor>();
  HR_ASSIGN_OR_RETURN(Buffer offsets, allocator.Allocate((rows.size() + 1) * sizeof(int64_t)));
  int64_t length = 0;
  uint64_t bytes = 0;
  CopyBytes(RawBytes(length), offsets.data());
  for (size_t i = 0; i < rows.size(); ++i) {
    const Tensor* array = rows[i]->As<Tensor>();
    if (!array || array->shape().empty() || IsString(array->dtype())) {
      // Among lists, it is the row that is no list of numbers that is at fault.
      const auto odd = std::ranges::find_if(
          rows, [](Element* row) { return !ListsToArrays({&row, 1}).ok() || !row->As<Tensor>(); });
      const size_t row = odd == rows.end() ? i : odd - rows.begin();
      return DataError("it is ", rows[row]->Describe(), " in ", describe_row(row),
                       ", but all rows must be arrays of numbers, or all lists of them");
    }
    if (array->dtype() != first->dtype() ||
        !std::ranges::equal(std::span(array->shape()).subspan(1),
                            std::span(first->shape()).subspan(1))) {
      return DataError("it is ", first->Describe(), " in ", describe_row(0), " but ",
                       array->Describe(), " in ", describe_row(i));
    }
    length += array->shape()[0];
    bytes += array->data().size();
    CopyBytes(RawBytes(length), offsets.data() + (i + 1) * sizeof length);
  }
  HR_RETURN_IF_ERROR(CheckBatchBytes(rows.size(), bytes / rows.size()));
  HR_ASSIGN_OR_RETURN(Buffer values, allocator.Allocate(bytes));
  char* to = values.data();
  for (const Element* row : rows) {
    CopyBytes(row->As<Tensor>()->data().view(), to);
    to += row->As<Tensor>()->data().size();
  }
  Shape shape = first->shape();
  shape[0] = length;
  Nest joined{.keys = {"values", "offsets"}};
  joined.items.emplace_back(Tensor(first->dtype(), std::move(shape), std::move(values)));
  joined.items.emplace_back(Tensor(DType::kInt64, {std::ssize(rows) + 1}, std::move(offsets)));
  return Element(std::move(joined));
}

StatusOr<Element> StackWithRagged(std::span<Element* const> rows, std::span<const Key> ragged,
                                  Allocator& allocator,
                                  const std::function<std::string(size_t)>& describe_row) {
  std::vector<Element> joined;
  for (const Key& key : ragged) {
    const std::vector<Element*> column = ColumnOf(rows, key, 0);
    if (const size_t row = column.size(); row < rows.size()) {
      return DataError("batch: ragged= names ", DescribeKey(key), ", but ", describe_row(row),
                       " is ", rows[row]->Describe());
    }
    StatusOr<Element> field = JoinRagged(column, allocator, describe_row);
    if (!field.ok()) return WithContext(field.status(), "batch: ragged field " + DescribeKey(key));
    joined.push_back(*std::move(field));
    for (Element* value : column) *value = {};
  }
  HR_ASSIGN_OR_RETURN(Element batch, Stack(rows, allocator, describe_row));
  for (size_t i = 0; i < ragged.size(); ++i) {
    *batch.As<Nest>()->Find(ragged[i]) = std::move(joined[i]);
  }
  return batch;
}

}  // namespace headrace
