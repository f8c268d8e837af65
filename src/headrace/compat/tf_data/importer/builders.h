// The functions that build each dataset op. dataset_ops.cc maps ops to them.
#pragma once

#include "headrace/compat/tf_data/importer/dataset.h"

namespace headrace::compat::importer {

using Builder = StatusOr<BuiltDataset>(const Dataset& dataset, Inputs& inputs, const Scope& scope);

// The indices of a source's items that one part gets on one pass: 1, 4 and 7 for part 1 of 3 and 9
// items. SelectEvery and SelectInTurn keep the same ones, so the inputs of a zip() stay aligned
// even if one is sharded at its source and another at its output.
class ShardIndices {
 public:
  ShardIndices(const Scope& scope, uint64_t items, uint64_t pass) {
    if (scope.shard_by != ShardBy::kNone) {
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

// sources.cc
Builder BuildRange, BuildRandom, BuildSlices, BuildTensors;
// A dataset of the rows of the sample's components, as from_tensor_slices() would make.
StatusOr<DatasetPtr> SlicesOf(const Sample& sample);
// A dataset of these samples.
DatasetPtr WindowOf(Samples samples);

// readers.cc
Builder BuildTfRecords, BuildTextLines, BuildFixedRecords;

// stages.cc
Builder BuildUnchanged, BuildCounted, BuildMap, BuildFilter, BuildRepeat, BuildTake, BuildTakeWhile,
    BuildSkip, BuildShard;
// Logs an error that ignore_errors() drops, if that was asked to log. Does nothing for OK.
void LogIgnored(const Status& fault, const Scope& scope);
CursorFactory DropFaults(CursorFactory input, const Scope& scope);

// batches.cc
Builder BuildBatch, BuildPaddedBatch, BuildMapAndBatch, BuildRebatch;

// joins.cc
Builder BuildZip, BuildConcatenate, BuildChoice;

// interleave.cc
Builder BuildFlatMap, BuildInterleave, BuildUnbatch;

// groups.cc, cache.cc and shuffle.cc
Builder BuildGroups, BuildCache, BuildShuffle;

}  // namespace headrace::compat::importer
