#include <algorithm>

#include "headrace/compat/tf_data/importer/builders.h"

namespace headrace::compat::importer {
namespace {

using enum Kind::Flow;

// Settings for parallelism and buffers are passed over: the worker's threads and lanes decide.
constexpr Kind kKinds[] = {
    {"RangeDataset", "iii", kIndexed, BuildRange},
    {"RandomDataset", "ii", kIndexed, BuildRandom},
    {"RandomDatasetV2", "ii_", kIndexed, BuildRandom},
    {"TensorSliceDataset", "T", kIndexed, BuildSlices},
    {"TensorDataset", "T", kIndexed, BuildTensors},

    {"TFRecordDataset", "Ss_", kReader, BuildTfRecords},
    {"TextLineDataset", "Ss_", kReader, BuildTextLines},
    {"FixedLengthRecordDatasetV2", "Siii_s", kReader, BuildFixedRecords},

    {"OptionsDataset", "d", kUnchanged, BuildUnchanged},
    {"FinalizeDataset", "d", kUnchanged, BuildUnchanged},
    {"ModelDataset", "d", kUnchanged, BuildUnchanged},
    {"PrefetchDataset", "d_", kUnchanged, BuildUnchanged},
    {"MaxIntraOpParallelismDataset", "d_", kUnchanged, BuildUnchanged},
    {"PrivateThreadPoolDataset", "d_", kUnchanged, BuildUnchanged},
    {"AssertCardinalityDataset", "di", kUnchanged, BuildCounted},

    {"MapDataset", "df", kOneToOne, BuildMap},
    {"ParallelMapDataset", "df_", kOneToOne, BuildMap},
    {"ParallelMapDatasetV2", "df_", kOneToOne, BuildMap},
    {"ZipDataset", "D", kOneToOne, BuildZip},

    {"ShuffleDataset", "diii", kShuffle, BuildShuffle},
    {"ShuffleDatasetV2", "di_", kShuffle, BuildShuffle},
    {"ShuffleDatasetV3", "diii_", kShuffle, BuildShuffle},

    {"FilterDataset", "dp", kOther, BuildFilter},
    {"IgnoreErrorsDataset", "d", kOther, BuildUnchanged},
    {"RepeatDataset", "di", kOther, BuildRepeat},
    {"TakeDataset", "di", kOther, BuildTake},
    {"TakeWhileDataset", "dp", kOther, BuildTakeWhile},
    {"SkipDataset", "di", kOther, BuildSkip},
    {"ShardDataset", "dii", kOther, BuildShard},
    {"CacheDataset", "ds", kOther, BuildCache},
    {"CacheDatasetV2", "ds_", kOther, BuildCache},
    {"ConcatenateDataset", "dd", kOther, BuildConcatenate},
    {"DirectedInterleaveDataset", "dD", kOther, BuildChoice},

    {"BatchDatasetV2", "dib", kOther, BuildBatch},
    {"ParallelBatchDataset", "di_b", kOther, BuildBatch},
    {"PaddedBatchDatasetV2", "diVTb", kOther, BuildPaddedBatch},
    {"MapAndBatchDataset", "dfi_b", kOther, BuildMapAndBatch},
    {"RebatchDatasetV2", "dvb", kOther, BuildRebatch},
    {"UnbatchDataset", "d", kOther, BuildUnbatch},
    {"GroupByWindowDataset", "dkRw", kOther, BuildGroups},

    {"FlatMapDataset", "dF", kOther, BuildFlatMap},
    {"InterleaveDataset", "dFii", kOther, BuildInterleave},
    {"ParallelInterleaveDatasetV4", "dFii___", kOther, BuildInterleave},
    {"LegacyParallelInterleaveDatasetV2", "dFii__", kOther, BuildInterleave},
};

}  // namespace

const Kind* FindKind(std::string_view op) {
  const Kind* found = std::ranges::find(kKinds, op, &Kind::op);
  return found == std::end(kKinds) ? nullptr : found;
}

const Kind* KindInFunction(const graph::Node& node) {
  static constexpr Kind kCall = {"PartitionedCall", "C", kOther, nullptr};
  if (node.op != kCall.op && node.op != "StatefulPartitionedCall") return FindKind(node.op);
  const bool gives_dataset =
      ops::AttrReader(node.attrs).Types("Tout") == std::vector{ops::Type::kVariant};
  return gives_dataset ? &kCall : nullptr;
}

}  // namespace headrace::compat::importer
