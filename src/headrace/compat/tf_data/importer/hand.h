#pragma once

#include "headrace/compat/tf_data/importer/dataset.h"

namespace headrace::compat::importer {

// The items of a source that a part gets on one pass. They are those that SelectEvery or
// SelectInTurn would keep, so zipped rows agree wherever each input is dealt.
class Hand {
 public:
  Hand(const Scope& scope, uint64_t items, uint64_t pass) {
    if (scope.share != Share::kWhole) {
      step_ = scope.part->count;
      first_ = (scope.part->index + (scope.rotates ? pass % step_ : 0)) % step_;
    }
    size_ = first_ < items ? (items - 1 - first_) / step_ + 1 : 0;
  }

  uint64_t size() const { return size_; }
  uint64_t operator[](uint64_t turn) const { return first_ + turn * step_; }

 private:
  uint64_t first_ = 0;
  uint64_t step_ = 1;
  uint64_t size_ = 0;
};

}  // namespace headrace::compat::importer
