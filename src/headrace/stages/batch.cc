// batch and padded_batch: groups of consecutive samples.
#include <algorithm>

#include "headrace/pipeline/plan.h"
#include "headrace/stages/batcher.h"

namespace headrace {
namespace {

class IndexedBatches final : public Indexed {
 public:
  IndexedBatches(IndexedPtr input, const StageSetup& setup, Batcher batcher)
      : input_(std::move(input)),
        planned_(setup),
        batcher_(std::move(batcher)),
        is_resizable_(setup.is_resizable) {}

  StatusOr<Samples> Get(std::vector<Place> places, const Context& context) const override {
    Samples batches;
    for (const Place& place : places) {
      auto [first, count] = RowsOfBatch(planned_, place, is_resizable_ ? context.shift : Shift());
      if (context.part) {
        first += context.part->first;
        count = std::min(context.part->count, batcher_.size);
      }
      if (count == 0 || first >= planned_.input_length || count > planned_.input_length - first) {
        return InvalidArgument("the pipeline has no sample ", first);
      }
      std::vector<Place> rows(count);
      for (size_t i = 0; i < rows.size(); ++i) rows[i] = {first + i, place.pass};
      HR_RETURN_IF_ERROR(context.part ? AddBatch(std::move(rows), batches, context.WithoutPart())
                                      : AddBatch(std::move(rows), batches, context));
    }
    return batches;
  }

 private:
  // Adds none if skip_errors has dropped all of its samples.
  Status AddBatch(std::vector<Place> places, Samples& batches, const Context& context) const {
    if (input_->HasRows() && !batcher_.collate) {
      HR_ASSIGN_OR_RETURN(RowRefs rows, input_->GetRows(std::move(places), context));
      HR_ASSIGN_OR_RETURN(batches.emplace_back(), batcher_.Collate(std::move(rows), context));
      return {};
    }
    HR_ASSIGN_OR_RETURN(Samples samples, input_->Get(std::move(places), context));
    if (samples.empty()) return {};
    HR_ASSIGN_OR_RETURN(batches.emplace_back(), batcher_.Collate(std::move(samples), context));
    return {};
  }

  IndexedPtr input_;
  PlannedStage planned_;
  Batcher batcher_;
  bool is_resizable_;
};

Status CheckBatch(const v1::Stage& stage) {
  HR_RETURN_IF_ERROR(CheckRange("size", stage.batch().size(), 1, kBatchSizeMax));
  return Batcher::Check(stage.batch());
}

Effect BatchEffect(const v1::Stage& stage) {
  const v1::Stage::Batch& batch = stage.batch();
  return effect::Batch{.size = static_cast<uint64_t>(batch.size()),
                       .remainder = batch.remainder(),
                       .stacks = !batch.has_collate() && batch.ragged().empty()};
}

StatusOr<uint64_t> BatchCount(const v1::Stage& stage, uint64_t length) {
  if (length == kEndless) return length;
  const uint64_t size = stage.batch().size();
  return stage.batch().remainder() == v1::Stage::Batch::DROP ? length / size
                                                             : DivideUp(length, size);
}

StatusOr<Batcher> BatcherOf(StageSetup& setup) {
  HR_ASSIGN_OR_RETURN(Batcher batcher, Batcher::From(setup.stage.batch(), setup));
  if (batcher.collate) setup.label = batcher.collate->Name();
  return batcher;
}

StatusOr<IndexedPtr> MakeIndexedBatches(IndexedPtr input, StageSetup& setup) {
  HR_ASSIGN_OR_RETURN(Batcher batcher, BatcherOf(setup));
  // The length already leaves the remainder out. A batch that skip_errors has left short is padded,
  // so that all still have one size.
  if (batcher.remainder == Batcher::Remainder::kDrop) batcher.remainder = Batcher::Remainder::kPad;
  return std::make_shared<IndexedBatches>(std::move(input), setup, std::move(batcher));
}

StatusOr<CursorFactory> MakeBatchCursor(CursorFactory input, StageSetup& setup) {
  HR_ASSIGN_OR_RETURN(Batcher batcher, BatcherOf(setup));
  return BatchLane(std::move(input), std::move(batcher));
}

const bool kBatchRegistered = RegisterStage(
    v1::Stage::kBatch,
    {
        .name = "batch",
        .check = CheckBatch,
        .effect = BatchEffect,
        .random_access = RandomAccess{.length = BatchCount, .gather = MakeIndexedBatches},
        .cursor = MakeBatchCursor,
    });

}  // namespace
}  // namespace headrace
