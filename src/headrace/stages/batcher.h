// What the stages that make batches or pad share.
#pragma once

#include <memory>
#include <optional>

#include "headrace/pipeline/registry.h"
#include "headrace/tensor/pad.h"

namespace headrace {

inline constexpr int64_t kBatchSizeMax = 1 << 24;
inline constexpr int64_t kPadLengthMax = INT32_MAX;
// A field with the bounds of a row's segments. Its rows need not have one length to be batched.
inline constexpr char kCuSeqlens[] = "cu_seqlens";

// `boundary` is zero outside a bucket that has one.
Padding PaddingOf(const v1::Padding& description, int64_t boundary = 0);

// Makes one batch of some samples.
struct Batcher {
  enum class Remainder { kKeep, kDrop, kPad };

  // Checks all of `batch` but its size.
  static Status Check(const v1::Stage::Batch& batch);
  static StatusOr<Batcher> From(const v1::Stage::Batch& batch, const StageSetup& setup,
                                int64_t boundary = 0);

  // `rows` has from 1 to `size` samples.
  StatusOr<Sample> Collate(Samples rows, const Context& context) const;
  // Gives the same batch, or the same error, as for the rows' samples.
  StatusOr<Sample> Collate(RowRefs rows, const Context& context) const;
  // For a lane, which has read the whole batch: collates the context's part of it, if it has one.
  // `Items` is Samples or RowRefs.
  template <typename Items>
  StatusOr<Sample> CollatePart(Items rows, const Context& context) const {
    if (context.part) {
      const auto [first, count] = *context.part;
      if (count == 0 || first > rows.size() || count > rows.size() - first) {
        return HasShrunk(rows[0].origin);
      }
      rows.erase(rows.begin(), rows.begin() + static_cast<ptrdiff_t>(first));
      rows.resize(count);
    }
    return Collate(std::move(rows), context);
  }
  Status HasShrunk(const Origin& first) const;

  uint64_t size = 1;
  Remainder remainder = Remainder::kKeep;
  std::shared_ptr<const Function> collate;  // Null: stack.
  std::optional<Padding> padding;
  std::vector<Key> ragged;
  uint64_t stage = 0;
  const Describer& describer;
};

// Batches of consecutive samples.
CursorFactory BatchLane(CursorFactory input, Batcher batcher);

}  // namespace headrace
