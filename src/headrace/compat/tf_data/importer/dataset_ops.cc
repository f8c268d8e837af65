#include "headrace/compat/tf_data/importer/dataset_ops.h"

#include <algorithm>

#include "headrace/compat/tf_data/importer/builders.h"

namespace headrace::compat::importer {
namespace {

using enum DatasetOp::Category;
using ops::Type;
using Use = InputSpec::Use;

// A signature has a letter for each input:
//   d  a dataset      i  an int64 scalar    S  a tensor of strings
//   D  N datasets     b  a bool scalar      T  a tensor for each of Toutput_types
//   _  ignored        s  a string scalar    v  an int64 vector, and V for N of those
// Any other letter is in kFunctionAttrs, and stands for the values that its function captures.
// Settings for parallelism and buffers are ignored, because the worker's threads and lanes decide.
constexpr DatasetOp kDatasetOps[] = {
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

constexpr FunctionAttr kFunctionAttrs[] = {
    {'f', "f", "Targuments", false},
    {'F', "f", "Targuments", true},
    {'C', "f", "Tin", true},
    {'p', "predicate", "Targuments", false},
    {'k', "key_func", "Tkey_func_other_arguments", false},
    {'R', "reduce_func", "Treduce_func_other_arguments", true},
    {'w', "window_size_func", "Twindow_size_func_other_arguments", false},
};

void AddInputs(char letter, ops::AttrReader& attrs, NodeSignature& signature) {
  const auto add = [&](const InputSpec& spec) {
    const bool is_many = letter == 'D' || letter == 'V';
    const int64_t count = is_many ? std::clamp<int64_t>(attrs.Int("N"), 1, ops::kSlotsMax) : 1;
    signature.inputs.insert(signature.inputs.end(), count, spec);
  };
  switch (letter) {
    case 'd':
    case 'D':
      return add({Use::kDataset});
    case '_':
      return add({Use::kIgnored});
    case 'i':
      return add({Use::kArgument, Type::kInt64, 0});
    case 'b':
      return add({Use::kArgument, Type::kBool, 0});
    case 's':
      return add({Use::kArgument, Type::kString, 0});
    case 'S':
      return add({Use::kArgument, Type::kString});
    case 'v':
    case 'V':
      return add({Use::kArgument, Type::kInt64, 1});
    case 'T':
      for (const Type type : attrs.Types("Toutput_types")) add({Use::kArgument, type});
      return;
    default:
      const FunctionAttr& callee =
          *std::ranges::find(kFunctionAttrs, letter, &FunctionAttr::letter);
      for (const Type type : attrs.Types(callee.types_attr)) {
        add({.use = Use::kCapture, .type = type, .callee = signature.callees.size()});
      }
      attrs.Function(callee.attr);
      signature.callees.push_back(callee);
  }
}

}  // namespace

const DatasetOp* FindDatasetOp(std::string_view name) {
  const DatasetOp* found = std::ranges::find(kDatasetOps, name, &DatasetOp::name);
  return found == std::end(kDatasetOps) ? nullptr : found;
}

const DatasetOp* FindDatasetOpInFunction(const graph::Node& node) {
  static constexpr DatasetOp kCall = {"PartitionedCall", "C", kOther, nullptr};
  if (node.op != kCall.name && node.op != "StatefulPartitionedCall") return FindDatasetOp(node.op);
  const bool returns_dataset =
      ops::AttrReader(node.attrs).Types("Tout") == std::vector{ops::Type::kVariant};
  return returns_dataset ? &kCall : nullptr;
}

StatusOr<NodeSignature> SignatureOf(const DatasetOp& op, const graph::Node& node) {
  ops::AttrReader attrs(node.attrs);
  NodeSignature signature;
  for (const char letter : op.signature) AddInputs(letter, attrs, signature);
  if (signature.inputs.size() != node.inputs.size()) {
    attrs.Refuse(InvalidArgument("it takes ", signature.inputs.size(), " inputs, but has ",
                                 node.inputs.size()));
  }
  HR_RETURN_IF_ERROR(graph::AtNode(node, attrs.status()));
  return signature;
}

}  // namespace headrace::compat::importer
