#pragma once

#include <memory>

#include "headrace/pipeline/column_block.h"
#include "headrace/tensor/column_builder.h"

namespace headrace {

// Makes rows of blocks of the records that readers give while they collect into `builder`. See
// RecordReader::CollectInto.
class RowCollector {
 public:
  ColumnBuilder& builder() { return builder_; }

  // Call it for each of the readers' records, in their order.
  void Assign(StatusOr<Element> value, RowRef& row) {
    if (value.ok() && value->As<std::monostate>()) {
      row.block = block_;
      row.number = assigned_++;
      return;
    }
    row.block = std::make_shared<ColumnBlock>(
        ColumnBlock{.values = ColumnOfValue(value.value_or(Element())), .fault = value.status()});
  }

  // The rows may be used only after this.
  void Finish() && { block_->values = std::move(builder_).Finish(); }

 private:
  ColumnBuilder builder_;
  std::shared_ptr<ColumnBlock> block_ = std::make_shared<ColumnBlock>();
  uint64_t assigned_ = 0;
};

}  // namespace headrace
