#include "headrace/tensor/column_builder.h"

namespace headrace {
namespace {

class TextColumn final : public Column {
 public:
  TextColumn(std::string data, std::vector<size_t> offsets)
      : data_(std::move(data)), offsets_(std::move(offsets)) {}

  StatusOr<Element> At(uint64_t row) const override {
    return Element(Blob{Blob::Kind::kText, Buffer::CopyOf(TextAt(row))});
  }
  size_t ByteSizeAt(uint64_t row) const override { return node_bytes_ + TextAt(row).size(); }

 private:
  std::string_view TextAt(uint64_t row) const {
    return {data_.data() + offsets_[row], offsets_[row + 1] - offsets_[row]};
  }

  std::string data_;
  std::vector<size_t> offsets_;
  size_t node_bytes_ = Element().ByteSize();
};

}  // namespace

bool ColumnBuilder::Accepts(const std::vector<Key>& keys, const std::vector<DType>& dtypes) {
  if (!fields_.empty()) return keys == keys_ && dtypes == dtypes_;
  keys_ = keys;
  dtypes_ = dtypes;
  for (const DType dtype : dtypes) fields_.push_back({ItemSize(dtype), "", {0}});
  return !fields_.empty();
}

void ColumnBuilder::SetText(size_t field, std::string_view text) {
  Field& column = fields_[field];
  column.offsets.resize(rows_ + 1);
  column.data.resize(column.offsets.back());
  column.data += text;
  column.offsets.push_back(column.data.size());
}

ColumnPtr ColumnBuilder::Finish() && {
  Column::Fields row{{.keys = std::move(keys_)}};
  for (size_t i = 0; i < fields_.size(); ++i) {
    auto& [item_bytes, data, offsets] = fields_[i];
    if (IsString(dtypes_[i])) {
      row.columns.push_back(std::make_shared<TextColumn>(std::move(data), std::move(offsets)));
      continue;
    }
    Buffer items = Buffer::Adopt(std::move(data)).Slice(0, rows_ * item_bytes);
    items.Freeze();
    const Tensor array(dtypes_[i], {static_cast<int64_t>(rows_)}, std::move(items));
    row.columns.push_back(ArrayColumn(array, Scalars::kPlainNumbers));
  }
  return NestColumn(std::move(row));
}

}  // namespace headrace
