#include "headrace/tensor/column.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "headrace/base/buffer_pool.h"
#include "headrace/tensor/ragged.h"
#include "headrace/tensor/slab.h"
#include "headrace/tensor/stack.h"

namespace headrace {
namespace {

template <typename T>
T ItemOf(const Tensor& array, uint64_t index) {
  T item;
  std::memcpy(&item, array.data().data() + index * sizeof item, sizeof item);
  return item;
}

class DenseColumn final : public Column {
 public:
  DenseColumn(Tensor array, Scalars scalars)
      : element_(std::move(array)),
        array_(*element_.As<Tensor>()),
        is_plain_(scalars == Scalars::kPlainNumbers && array_.shape().size() == 1 &&
                  (array_.dtype() == DType::kBool || array_.dtype() == DType::kInt64 ||
                   array_.dtype() == DType::kFloat64)) {}

  StatusOr<Element> At(uint64_t row) const override {
    if (!is_plain_) return SliceRow(element_, static_cast<int64_t>(row));
    if (array_.dtype() == DType::kBool) return Element(ItemOf<uint8_t>(array_, row) != 0);
    if (array_.dtype() == DType::kInt64) return Element(ItemOf<int64_t>(array_, row));
    return Element(ItemOf<double>(array_, row));
  }

  std::optional<size_t> fixed_byte_size() const override {
    if (!dense()) return std::nullopt;
    const size_t row_bytes = array_.data().size() / std::max<int64_t>(array_.shape()[0], 1);
    return Element().ByteSize() + (is_plain_ ? 0 : row_bytes);
  }

  const Tensor* dense() const override { return IsString(array_.dtype()) ? nullptr : &array_; }

 private:
  Element element_;
  const Tensor& array_;
  bool is_plain_;
};

class OneValueColumn final : public Column {
 public:
  explicit OneValueColumn(Element value) : value_(std::move(value)) {}
  StatusOr<Element> At(uint64_t) const override { return value_; }

 private:
  Element value_;
};

class FieldsColumn final : public Column {
 public:
  explicit FieldsColumn(Fields fields) : fields_(std::move(fields)) {
    for (const ColumnPtr& column : fields_.columns) {
      const std::optional<size_t> bytes = column->fixed_byte_size();
      fixed_bytes_ += bytes.value_or(0);
      if (!bytes) varying_.push_back(column.get());
    }
  }

  StatusOr<Element> At(uint64_t row) const override {
    Nest nest = fields_.form;
    nest.items.reserve(fields_.columns.size());
    for (const ColumnPtr& column : fields_.columns) {
      StatusOr<Element> item = column->At(row);
      if (!item.ok()) {
        const auto name = [](const auto& key) { return absl::StrCat("column '", key, "'"); };
        const std::string column_name = std::visit(name, KeyAt(nest, nest.items.size()));
        return WithContext(item.status(), column_name + " has a bad value");
      }
      nest.items.push_back(*std::move(item));
    }
    return Element(std::move(nest));
  }

  size_t ByteSizeAt(uint64_t row) const override {
    size_t bytes = fixed_bytes_;
    for (const Column* column : varying_) bytes += column->ByteSizeAt(row);
    return bytes;
  }

  std::optional<size_t> fixed_byte_size() const override {
    return varying_.empty() ? std::optional(fixed_bytes_) : std::nullopt;
  }

  const Fields* fields() const override { return &fields_; }

 private:
  Fields fields_;
  size_t fixed_bytes_ = Element().ByteSize();
  std::vector<const Column*> varying_;
};

class ColumnStacker {
 public:
  using Parts = std::span<const Column* const>;

  ColumnStacker(std::span<const RowPick> picks, Allocator& allocator)
      : picks_(picks), allocator_(allocator) {
    for (const RowPick& pick : picks) {
      if (!runs_.empty() && runs_.back().first.part == pick.part &&
          runs_.back().first.row + runs_.back().count == pick.row) {
        ++runs_.back().count;
      } else if (runs_.size() <= picks.size() / kRunRowsMin) {
        runs_.push_back({pick, 1});
      } else {
        runs_.clear();
        FindSpans();
        break;
      }
    }
  }

  StatusOr<Element> Run(Parts parts, const Stacking& stacking, Slab* slab = nullptr) {
    if (AreAlikeNests(parts, stacking)) return StackFields(parts, stacking);
    if (stacking.ragged.empty() && AreAlikeArrays(parts, stacking.padding))
      return Gather(parts, slab);
    std::vector<Element> values;
    HR_ASSIGN_OR_RETURN(const std::vector<Element*> rows, Pick(parts, values));
    if (stacking.padding)
      HR_RETURN_IF_ERROR(PadAlike(rows, *stacking.padding, allocator_, Unnamed));
    return StackWithRagged(rows, stacking.ragged, allocator_, Unnamed);
  }

 private:
  // Shorter runs are quicker to copy row by row.
  static constexpr size_t kRunRowsMin = 16;

  struct Consecutive {
    RowPick first;
    size_t count = 0;
  };

  void FindSpans() {
    for (const auto& [part, row] : picks_) {
      if (part >= spans_.size()) spans_.resize(part + 1, {row, row});
      spans_[part] = {std::min(spans_[part].first, row), std::max(spans_[part].second, row + 1)};
    }
    for (const auto& [first, end] : spans_) spanned_rows_ += end - first;
  }

  static std::string Unnamed(size_t /*row*/) { return ""; }

  static bool AreAlikeNests(Parts parts, const Stacking& stacking) {
    const auto& [padding, ragged] = stacking;
    const Column::Fields* first = parts[0]->fields();
    if (!first) return false;
    const Nest& form = first->form;
    // Padding makes an array of a list, and finds a tuple's fields by number.
    if (padding && form.kind == Nest::Kind::kList) return false;
    const auto lacks = [&](const Key& key) { return std::ranges::count(form.keys, key) == 0; };
    if (padding && std::ranges::any_of(std::views::keys(padding->fields), lacks)) return false;
    if (std::ranges::any_of(ragged, lacks)) return false;
    return std::ranges::all_of(parts.subspan(1), [&](const Column* part) {
      const Column::Fields* other = part->fields();
      return other && other->form.kind == form.kind && other->form.keys == form.keys &&
             other->columns.size() == first->columns.size();
    });
  }

  static bool AreAlikeArrays(Parts parts, const Padding* padding) {
    const Tensor* first = parts[0]->dense();
    if (!first) return false;
    if (padding && !padding->fields.empty()) return false;
    if (padding && padding->others.length > 0 && first->shape().size() > 1) return false;
    return std::ranges::all_of(parts.subspan(1), [&](const Column* part) {
      const Tensor* other = part->dense();
      return other && other->dtype() == first->dtype() &&
             std::ranges::equal(std::span(other->shape()).subspan(1),
                                std::span(first->shape()).subspan(1));
    });
  }

  StatusOr<Element> StackFields(Parts parts, const Stacking& stacking) {
    const auto& [padding, ragged] = stacking;
    const Column::Fields& first = *parts[0]->fields();
    Nest batch = first.form;
    batch.items.reserve(first.columns.size());
    HR_ASSIGN_OR_RETURN(Slab slab, SlabFor(first));
    std::vector<const Column*> inner(parts.size());
    for (size_t field = 0; field < first.columns.size(); ++field) {
      for (size_t i = 0; i < parts.size(); ++i) inner[i] = parts[i]->fields()->columns[field].get();
      if (!ragged.empty() && std::ranges::count(ragged, KeyAt(batch, field)) > 0) {
        std::vector<Element> values;
        HR_ASSIGN_OR_RETURN(const std::vector<Element*> rows, Pick(inner, values));
        HR_ASSIGN_OR_RETURN(batch.items.emplace_back(), JoinRagged(rows, allocator_, Unnamed));
        continue;
      }
      Padding own{.of_field = true};
      if (padding) {
        const auto rule = padding->fields.find(KeyAt(batch, field));
        own.others = rule == padding->fields.end() ? padding->others : rule->second;
      }
      HR_ASSIGN_OR_RETURN(batch.items.emplace_back(),
                          Run(inner, {padding ? &own : nullptr}, &slab));
    }
    return Element(std::move(batch));
  }

  static bool IsSmall(size_t bytes) { return bytes < BufferPool::kPooledBytesMin; }

  // With room for the fields that are small, unless they are small together too.
  StatusOr<Slab> SlabFor(const Column::Fields& fields) const {
    size_t total = 0;
    for (const ColumnPtr& column : fields.columns) {
      const Tensor* array = column->dense();
      if (!array || !array->data().frozen()) continue;
      const size_t bytes = array->data().size() / array->shape()[0] * picks_.size();
      if (IsSmall(bytes)) total += Aligned(bytes);
    }
    if (IsSmall(total)) return Slab();
    HR_ASSIGN_OR_RETURN(Buffer memory, allocator_.Allocate(total));
    return Slab(std::move(memory));
  }

  StatusOr<Element> Gather(Parts parts, Slab* slab) {
    const Tensor& first = *parts[0]->dense();
    Shape shape = first.shape();
    const auto rows = static_cast<size_t>(std::exchange(shape[0], std::ssize(picks_)));
    const bool is_whole = parts.size() == 1 && runs_.size() == 1 && rows == picks_.size();
    if (is_whole && !first.data().frozen()) return Element(first);

    const size_t row_bytes = first.data().size() / rows;
    HR_RETURN_IF_ERROR(CheckBatchBytes(picks_.size(), row_bytes));
    const size_t bytes = picks_.size() * row_bytes;
    HR_ASSIGN_OR_RETURN(Buffer data, slab && IsSmall(bytes) && slab->HasRoom(bytes)
                                         ? slab->Take(bytes)
                                         : allocator_.Allocate(bytes));
    starts_.clear();
    for (const Column* part : parts) starts_.push_back(part->dense()->data().data());
    if (row_bytes > 0) Copy(row_bytes, data.data());
    return Element(Tensor(first.dtype(), std::move(shape), std::move(data)));
  }

  void Copy(size_t row_bytes, char* to) const {
    for (const auto& [first, count] : runs_) {
      std::memcpy(to, starts_[first.part] + first.row * row_bytes, count * row_bytes);
      to += count * row_bytes;
    }
    if (!runs_.empty()) return;
    Prefetch(row_bytes);
    switch (row_bytes) {
      case 1:
        return CopyEach(std::integral_constant<size_t, 1>(), to);
      case 2:
        return CopyEach(std::integral_constant<size_t, 2>(), to);
      case 4:
        return CopyEach(std::integral_constant<size_t, 4>(), to);
      case 8:
        return CopyEach(std::integral_constant<size_t, 8>(), to);
      default:
        return CopyEach(row_bytes, to);
    }
  }

  // A shuffle's window is a few ranges of rows. Reading them in order is quicker than missing the
  // processor's cache at random, if most of their cache lines will be needed.
  void Prefetch(size_t row_bytes) const {
    constexpr size_t kLineBytes = 64;
    if (spanned_rows_ * row_bytes > picks_.size() * kLineBytes) return;
    for (size_t part = 0; part < spans_.size(); ++part) {
      const size_t end = spans_[part].second * row_bytes;
      for (size_t at = spans_[part].first * row_bytes; at < end; at += kLineBytes) {
        __builtin_prefetch(starts_[part] + at, 0, 2);
      }
    }
  }

  template <typename Size>
  void CopyEach(Size row_bytes, char* to) const {
    const char* const* starts = starts_.data();
    for (const auto& [part, row] : picks_) {
      std::memcpy(to, starts[part] + row * row_bytes, row_bytes);
      to += row_bytes;
    }
  }

  // The result points into `values`.
  StatusOr<std::vector<Element*>> Pick(Parts parts, std::vector<Element>& values) const {
    std::vector<Element*> rows;
    values.reserve(picks_.size());
    rows.reserve(picks_.size());
    for (const auto& [part, row] : picks_) {
      HR_ASSIGN_OR_RETURN(Element value, parts[part]->At(row));
      rows.push_back(&values.emplace_back(std::move(value)));
    }
    return rows;
  }

  std::span<const RowPick> picks_;
  Allocator& allocator_;
  std::vector<Consecutive> runs_;                     // None if they are short.
  std::vector<std::pair<uint64_t, uint64_t>> spans_;  // Without runs: each part's picked range.
  uint64_t spanned_rows_ = 0;
  std::vector<const char*> starts_;
};

}  // namespace

ColumnPtr ArrayColumn(Tensor array, Scalars scalars) {
  return std::make_shared<DenseColumn>(std::move(array), scalars);
}

ColumnPtr NestColumn(Column::Fields fields) {
  return std::make_shared<FieldsColumn>(std::move(fields));
}

ColumnPtr ColumnOfValue(Element value) {
  return std::make_shared<OneValueColumn>(std::move(value));
}

ColumnPtr ColumnOfArrays(const Element& arrays) {
  const auto* nest = arrays.As<Nest>();
  if (!nest) return ArrayColumn(*arrays.As<Tensor>());
  Column::Fields fields{{.kind = nest->kind, .keys = nest->keys, .host_type = nest->host_type}};
  for (const Element& item : nest->items) fields.columns.push_back(ColumnOfArrays(item));
  return NestColumn(std::move(fields));
}

StatusOr<Element> StackColumns(std::span<const Column* const> parts, std::span<const RowPick> picks,
                               const Stacking& stacking, Allocator& allocator) {
  return ColumnStacker(picks, allocator).Run(parts, stacking);
}

}  // namespace headrace
