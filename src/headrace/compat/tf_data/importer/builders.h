// How each dataset op is built. kinds.cc says which is for which op, and what its arguments are.
#pragma once

#include "headrace/compat/tf_data/importer/dataset.h"

namespace headrace::compat::importer {

using Builder = StatusOr<Built>(const Dataset& dataset, Inputs& inputs, const Scope& scope);

// sources.cc
Builder BuildRange, BuildRandom, BuildSlices, BuildTensors;
// The rows of the sample's components.
StatusOr<DatasetPtr> SlicesOf(const Sample& sample);
DatasetPtr WindowOf(Samples samples);

// readers.cc
Builder BuildTfRecords, BuildTextLines, BuildFixedRecords;

// stages.cc
Builder BuildUnchanged, BuildCounted, BuildMap, BuildFilter, BuildRepeat, BuildTake, BuildTakeWhile,
    BuildSkip, BuildShard;
// Logs it, if it is a fault and ignore_errors() was asked to.
void NoteIgnored(const Status& fault, const Scope& scope);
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
