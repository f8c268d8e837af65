#include "headrace/formats/arrow/import.h"

#include <cstring>

#include "headrace/base/host_limits.h"
#include "headrace/io/file.h"
#include "headrace/io/utf8.h"

namespace headrace::arrow {
namespace {

using Kind = Type::Kind;

template <typename T>
T Load(const char* items, uint64_t index) {
  T item;
  std::memcpy(&item, items + index * sizeof item, sizeof item);
  return item;
}

bool Bit(const char* bits, uint64_t index) { return (bits[index / 8] >> (index % 8) & 1) != 0; }

Status OutOfBounds() { return DataError("it lies outside its buffer, so the file is damaged"); }

// Some consecutive rows of an array.
struct Extent {
  const char* buffer(int64_t number) const {
    return static_cast<const char*>(array->buffers[number]);
  }

  const CArray* array;
  uint64_t first;  // In its buffers.
  uint64_t count;
};

class ArrowColumn : public Column {
 public:
  ArrowColumn(const Extent& extent, const ImportOptions& options)
      : owner_(options.owner),
        first_(extent.first),
        validity_(extent.array->null_count == 0 || extent.array->buffer_count == 0
                      ? nullptr
                      : extent.buffer(0)) {}

  StatusOr<Element> At(uint64_t row) const final { return IsNull(row) ? Element() : Present(row); }

  // Whether it is of numbers, or of fixed-size lists of them.
  virtual bool HasArrays() const { return false; }
  // Then: these rows as one array, unless there is a null among them.
  virtual std::optional<Tensor> Slice(uint64_t /*row*/, uint64_t /*count*/) const {
    return std::nullopt;
  }

 protected:
  virtual StatusOr<Element> Present(uint64_t row) const = 0;

  bool may_have_nulls() const { return validity_ != nullptr; }
  bool IsNull(uint64_t row) const { return validity_ && !Bit(validity_, first_ + row); }
  bool HasNull(uint64_t row, uint64_t count) const {
    for (uint64_t i = 0; validity_ && i < count; ++i) {
      if (IsNull(row + i)) return true;
    }
    return false;
  }
  uint64_t first() const { return first_; }
  Buffer View(const char* data, size_t size) const {
    Buffer view(owner_, const_cast<char*>(data), size);
    view.Freeze();
    return view;
  }

 private:
  std::shared_ptr<void> owner_;
  uint64_t first_;
  const char* validity_;
};

using ArrowColumnPtr = std::shared_ptr<const ArrowColumn>;

class Nulls final : public ArrowColumn {
 public:
  using ArrowColumn::ArrowColumn;

 private:
  StatusOr<Element> Present(uint64_t) const override { return Element(); }
};

class Numbers final : public ArrowColumn {
 public:
  Numbers(DType dtype, const Extent& extent, const ImportOptions& options)
      : ArrowColumn(extent, options), dtype_(dtype), data_(extent.buffer(1)) {
    if (!may_have_nulls() && (dtype != DType::kBool || options.expands_bits)) {
      all_ = Slice(0, extent.count);
      all_->Freeze();
    }
  }

  bool HasArrays() const override { return true; }
  std::optional<Tensor> Slice(uint64_t row, uint64_t count) const override {
    if (HasNull(row, count)) return std::nullopt;
    const size_t size = ItemSize(dtype_);
    Shape shape{static_cast<int64_t>(count)};
    if (all_) return Tensor(dtype_, shape, all_->data().Slice(row * size, count * size));
    if (dtype_ != DType::kBool) {
      return Tensor(dtype_, shape, View(data_ + (first() + row) * size, count * size));
    }
    Buffer bools = Buffer::Allocate(count);
    char* to = bools.data();
    for (uint64_t i = 0; i < count; ++i) to[i] = Bit(data_, first() + row + i) ? 1 : 0;
    return Tensor(dtype_, shape, std::move(bools));
  }

  const Tensor* dense() const override { return all_ ? &*all_ : nullptr; }
  std::optional<size_t> fixed_byte_size() const override {
    if (may_have_nulls()) return std::nullopt;
    const bool is_plain =
        dtype_ == DType::kBool || dtype_ == DType::kInt64 || dtype_ == DType::kFloat64;
    return Element().ByteSize() + (is_plain ? 0 : ItemSize(dtype_));
  }

 private:
  StatusOr<Element> Present(uint64_t row) const override {
    const uint64_t index = first() + row;
    if (dtype_ == DType::kBool) return Element(Bit(data_, index));
    if (dtype_ == DType::kInt64) return Element(Load<int64_t>(data_, index));
    if (dtype_ == DType::kFloat64) return Element(Load<double>(data_, index));
    const size_t size = ItemSize(dtype_);
    return Element(Tensor(dtype_, {}, View(data_ + index * size, size)));
  }

  DType dtype_;
  const char* data_;
  std::optional<Tensor> all_;
};

// The offsets of strings or lists.
class Offsets {
 public:
  Offsets(const Extent& extent, int64_t width) : data_(extent.buffer(1)), is_wide_(width == 8) {
    const CArray& array = *extent.array;
    if (array.length > 0) end_ = std::max<int64_t>(Read(array.offset + array.length), 0);
  }

  uint64_t end() const { return end_; }
  std::optional<ByteRange> At(uint64_t index) const {
    const ByteRange range{static_cast<uint64_t>(Read(index)),
                          static_cast<uint64_t>(Read(index + 1))};
    return range.start <= range.end && range.end <= end_ ? std::optional(range) : std::nullopt;
  }

 private:
  int64_t Read(uint64_t index) const {
    return is_wide_ ? Load<int64_t>(data_, index) : Load<int32_t>(data_, index);
  }

  const char* data_;
  bool is_wide_;
  uint64_t end_ = 0;
};

class Strings final : public ArrowColumn {
 public:
  Strings(const Type& type, const Extent& extent, const ImportOptions& options)
      : ArrowColumn(extent, options),
        kind_(type.dtype == DType::kText ? Blob::Kind::kText : Blob::Kind::kBytes),
        extent_(extent) {
    if (type.kind == Kind::kStrings) offsets_.emplace(extent, type.size);
    if (type.kind == Kind::kFixedStrings) fixed_bytes_ = type.size;
  }

  size_t ByteSizeAt(uint64_t row) const override {
    return Element().ByteSize() + (IsNull(row) ? 0 : Find(first() + row).value_or("").size());
  }

 private:
  StatusOr<Element> Present(uint64_t row) const override {
    const std::optional<std::string_view> bytes = Find(first() + row);
    if (!bytes) return OutOfBounds();
    Blob blob{kind_, Buffer::CopyOf(*bytes)};
    if (kind_ == Blob::Kind::kText && !IsUtf8(blob.data.view()))
      return DataError("it is not UTF-8");
    return Element(std::move(blob));
  }

  std::optional<std::string_view> Find(uint64_t index) const {
    if (fixed_bytes_) return {{extent_.buffer(1) + index * *fixed_bytes_, *fixed_bytes_}};
    if (!offsets_) return FindView(extent_.buffer(1) + index * 16);
    const std::optional<ByteRange> range = offsets_->At(index);
    if (!range) return std::nullopt;
    return {{extent_.buffer(2) + range->start, range->end - range->start}};
  }

  // A view has a size, and then either up to 12 bytes, or 4 of them, a buffer and an offset. The
  // last buffer has the sizes of those before it.
  std::optional<std::string_view> FindView(const char* view) const {
    const uint64_t size = Load<uint32_t>(view, 0);
    if (size <= 12) return {{view + 4, size}};
    const int64_t number = Load<uint32_t>(view, 2);
    const uint64_t offset = Load<uint32_t>(view, 3);
    const int64_t last = extent_.array->buffer_count - 1;
    if (2 + number >= last || offset + size > Load<uint64_t>(extent_.buffer(last), number)) {
      return std::nullopt;
    }
    return {{extent_.buffer(2 + number) + offset, size}};
  }

  Blob::Kind kind_;
  Extent extent_;
  std::optional<Offsets> offsets_;
  std::optional<size_t> fixed_bytes_;
};

// An array cannot hold None, so just the rows that have one are lists.
StatusOr<Element> ListOf(const ArrowColumn& items, uint64_t first, uint64_t count) {
  if (std::optional<Tensor> array = items.Slice(first, count)) return Element(*std::move(array));
  // Nulls take no room in a file, so there may be any number.
  if (count > UINT32_MAX) return DataError("it has ", count, " items");
  HR_RETURN_IF_ERROR(CheckMemoryAvailable(count * sizeof(Element)));
  Nest list{.kind = Nest::Kind::kList};
  list.items.reserve(count);
  for (uint64_t i = 0; i < count; ++i) {
    HR_ASSIGN_OR_RETURN(list.items.emplace_back(), items.At(first + i));
  }
  return Element(std::move(list));
}

class Lists final : public ArrowColumn {
 public:
  Lists(const Offsets& offsets, ArrowColumnPtr items, const Extent& extent,
        const ImportOptions& options)
      : ArrowColumn(extent, options), offsets_(offsets), items_(std::move(items)) {}

 private:
  StatusOr<Element> Present(uint64_t row) const override {
    const std::optional<ByteRange> range = offsets_.At(first() + row);
    if (!range) return OutOfBounds();
    return ListOf(*items_, range->start, range->end - range->start);
  }

  Offsets offsets_;
  ArrowColumnPtr items_;
};

class FixedLists final : public ArrowColumn {
 public:
  FixedLists(const Type& type, ArrowColumnPtr items, const Extent& extent,
             const ImportOptions& options)
      : ArrowColumn(extent, options),
        size_(type.size),
        shape_(type.shape.begin(), type.shape.end()),
        items_(std::move(items)) {
    if (!may_have_nulls() && items_->dense()) all_ = Slice(0, extent.count);
  }

  bool HasArrays() const override { return items_->HasArrays(); }
  std::optional<Tensor> Slice(uint64_t row, uint64_t count) const override {
    if (!HasArrays() || HasNull(row, count)) return std::nullopt;
    const std::optional<Tensor> items = items_->Slice(row * size_, count * size_);
    if (!items) return std::nullopt;
    Shape shape{static_cast<int64_t>(count)};
    shape.insert(shape.end(), shape_.begin(), shape_.end());
    shape.insert(shape.end(), items->shape().begin() + 1, items->shape().end());
    if (shape.size() > kRankMax) return std::nullopt;
    return Tensor(items->dtype(), std::move(shape), items->data());
  }

  const Tensor* dense() const override { return all_ ? &*all_ : nullptr; }

 private:
  StatusOr<Element> Present(uint64_t row) const override {
    if (const std::optional<Tensor> array = Slice(row, 1)) return Element(array->Row(0));
    return ListOf(*items_, row * size_, size_);
  }

  uint64_t size_;
  Shape shape_;
  ArrowColumnPtr items_;
  std::optional<Tensor> all_;
};

class Structs final : public ArrowColumn {
 public:
  Structs(ColumnPtr present, const Extent& extent, const ImportOptions& options)
      : ArrowColumn(extent, options), present_(std::move(present)) {}

  size_t ByteSizeAt(uint64_t row) const override {
    return IsNull(row) ? Element().ByteSize() : present_->ByteSizeAt(row);
  }
  const Fields* fields() const override { return may_have_nulls() ? nullptr : present_->fields(); }

 private:
  StatusOr<Element> Present(uint64_t row) const override { return present_->At(row); }

  ColumnPtr present_;
};

class Dictionary final : public ArrowColumn {
 public:
  Dictionary(DType index_type, ArrowColumnPtr values, const Extent& extent,
             const ImportOptions& options)
      : ArrowColumn(extent, options),
        index_bytes_(ItemSize(index_type)),
        indices_(extent.buffer(1)),
        values_(std::move(values)),
        end_(extent.array->dictionary->length) {
    // Read without its sign, a negative index is then out of bounds.
    if (index_type <= DType::kInt64) end_ = std::min(end_, uint64_t{1} << (8 * index_bytes_ - 1));
  }

 private:
  StatusOr<Element> Present(uint64_t row) const override {
    uint64_t index = 0;
    std::memcpy(&index, indices_ + (first() + row) * index_bytes_, index_bytes_);
    if (index >= end_) return OutOfBounds();
    return values_->At(index);
  }

  size_t index_bytes_;
  const char* indices_;
  ArrowColumnPtr values_;
  uint64_t end_;
};

bool HasPartsOf(const Type& type, const CArray& array) {
  const auto has = [&](int64_t buffers, size_t children) {
    return array.buffer_count == buffers && std::cmp_equal(array.child_count, children) &&
           type.children.size() == children;
  };
  switch (type.kind) {
    case Kind::kNull:
      return has(0, 0);
    case Kind::kNumbers:
    case Kind::kFixedStrings:
      return has(2, 0);
    case Kind::kStrings:
      return has(3, 0);
    case Kind::kStringViews:
      return array.buffer_count >= 3;
    case Kind::kList:
      return has(2, 1);
    case Kind::kFixedList:
      return has(1, 1) &&
             ItemCount({type.shape.begin(), type.shape.end()}) == static_cast<size_t>(type.size);
    case Kind::kDict:
      return has(1, type.names.size());
    case Kind::kTuple:
      return has(1, type.children.size());
    case Kind::kDictionary:
      return array.buffer_count == 2 && array.dictionary && type.children.size() == 1;
  }
  return false;
}

// `count` of the array's rows, after the first `skip`.
StatusOr<ArrowColumnPtr> Import(const Type& type, const CArray& array, uint64_t skip,
                                uint64_t count, const ImportOptions& options) {
  if (!HasPartsOf(type, array)) return DataError("an Arrow array is not of its column's type");
  const auto length = static_cast<uint64_t>(array.length);
  if (array.length < 0 || skip > length || count > length - skip) return OutOfBounds();
  const Extent extent{&array, array.offset + skip, count};
  switch (type.kind) {
    case Kind::kNull:
      return std::make_shared<Nulls>(extent, options);
    case Kind::kNumbers:
      return std::make_shared<Numbers>(type.dtype, extent, options);
    case Kind::kStrings:
    case Kind::kStringViews:
    case Kind::kFixedStrings:
      return std::make_shared<Strings>(type, extent, options);
    case Kind::kList: {
      const Offsets offsets(extent, type.size);
      HR_ASSIGN_OR_RETURN(auto items,
                          Import(type.children[0], *array.children[0], 0, offsets.end(), options));
      return std::make_shared<Lists>(offsets, std::move(items), extent, options);
    }
    case Kind::kFixedList: {
      if (!ItemCount({array.offset + array.length, type.size})) return OutOfBounds();
      HR_ASSIGN_OR_RETURN(auto items, Import(type.children[0], *array.children[0],
                                             extent.first * type.size, count * type.size, options));
      return std::make_shared<FixedLists>(type, std::move(items), extent, options);
    }
    case Kind::kDict:
    case Kind::kTuple: {
      Column::Fields fields{
          {.kind = type.kind == Kind::kDict ? Nest::Kind::kDict : Nest::Kind::kTuple,
           .keys = {type.names.begin(), type.names.end()}}};
      for (size_t i = 0; i < type.children.size(); ++i) {
        HR_ASSIGN_OR_RETURN(
            fields.columns.emplace_back(),
            Import(type.children[i], *array.children[i], extent.first, count, options));
      }
      return std::make_shared<Structs>(NestColumn(std::move(fields)), extent, options);
    }
    case Kind::kDictionary: {
      HR_ASSIGN_OR_RETURN(auto values, Import(type.children[0], *array.dictionary, 0,
                                              array.dictionary->length, options));
      return std::make_shared<Dictionary>(type.dtype, std::move(values), extent, options);
    }
  }
  return OutOfBounds();
}

}  // namespace

StatusOr<ColumnPtr> ImportColumn(const Type& type, const CArray& array,
                                 const ImportOptions& options) {
  HR_ASSIGN_OR_RETURN(ColumnPtr column, Import(type, array, 0, array.length, options));
  return column;
}

}  // namespace headrace::arrow
