// A tf.data pipeline as a tree of datasets, and how that tree becomes cursors.
//
// The pipeline runs as several parts, each of which stands for one of TensorFlow's workers. Every
// part builds the whole tree, and keeps its own shard at the point that the sharding policy names.
// For example, under FILE with 3 parts, part 1 reads the files 1, 4, 7 and so on. All randomness is
// keyed, so the parts agree on the order of what they shard without talking to each other.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/compat/tf_data/importer/importer.h"
#include "headrace/compat/tf_data/importer/runtime.h"
#include "headrace/graph/graph.h"
#include "headrace/ops/tensors.h"
#include "headrace/pipeline/cursors.h"

namespace headrace::compat::importer {

class DatasetFunction;
class TensorFunction;
struct Dataset;

inline constexpr int64_t kInfinite = GraphFacts::kInfinite;
inline constexpr int64_t kUnknown = GraphFacts::kUnknown;
inline constexpr uint64_t kAnyParts = GraphFacts::kAnyParts;
// TensorFlow's SHARD_HINT. As shard()'s number of shards, it means the number of parts.
inline constexpr int64_t kShardHint = -1;
// The height of a tree, including the datasets that its functions make.
inline constexpr int kDepthMax = 512;
// The size of one batch, and of all the windows that wait in one group_by_window().
inline constexpr uint64_t kHeldBytesMax = uint64_t{2} << 30;

// How a dataset is divided among n parts.
enum class ShardBy {
  kNone,      // Each part gets all of it.
  kElement,   // Each gets every nth element.
  kFileName,  // Like kElement, for elements that name files. They are divided before any shuffle.
  kSource,    // Each runs it on every nth element of its sources.
  kFile,      // Each runs it on every nth file.
  kHint,      // It is divided where it has shard(SHARD_HINT, ...).
};

// What a dataset needs to know of the datasets above it. Build passes it down the tree.
struct Scope {
  Part* part = nullptr;
  ShardBy shard_by = ShardBy::kNone;
  bool rotates = false;       // Whether part p takes shard p + 1 on the next pass, and so on.
  bool keeps_faults = false;  // Whether an ignore_errors() is above, so that errors drop elements.
  bool logs_faults = false;   // Whether that ignore_errors() logs what it drops.
  bool is_sliced = false;     // Whether a take(), skip() or shard() above picks by position.
  bool is_inner = false;      // Whether a function made it for one element, as in flat_map().
  uint64_t stage = 0;         // Identifies this place in the tree, to key its randomness.
  int depth = 0;
  uint64_t copies = 1;  // How many of it may be open at once, given the interleaves above.
};

struct BuiltDataset {
  CursorFactory open;              // Its `lane` is the part. Borrows the dataset and the part.
  int64_t cardinality = kUnknown;  // Of the whole dataset, before any sharding.
  uint64_t parts_max = 0;          // How many parts can get an element. Zero: it is not sharded.
  bool rotates = false;            // Whether other parts get the elements on the next pass.
};

using Inputs = std::vector<BuiltDataset>;

inline uint64_t PartsFor(int64_t cardinality) {
  return cardinality < 0 ? kAnyParts : std::max<uint64_t>(cardinality, 1);
}

// One of TensorFlow's dataset ops. dataset_ops.cc lists those that are supported.
struct DatasetOp {
  enum class Category {
    kIndexed,    // A source with random access.
    kReader,     // A source that reads files.
    kUnchanged,  // Passes its input on.
    kOneToOne,   // Makes one element from one element of each input.
    kShuffle,
    kOther,
  };

  std::string_view name;
  std::string_view signature;  // A letter for each input, as dataset_ops.cc explains.
  Category category;
  // The inputs are already sharded. Only sources and shard() have to apply the scope's sharding.
  StatusOr<BuiltDataset> (*build)(const Dataset&, Inputs&, const Scope&);
};

// A function that a dataset node calls. Exactly one of the two is set.
struct Callee {
  std::shared_ptr<const TensorFunction> tensor_function;
  std::shared_ptr<const DatasetFunction> dataset_function;
};

// A dataset node of the graph, with the functions that it calls.
struct CompiledNode {
  const DatasetOp* op = nullptr;
  graph::Node node;
  std::vector<Callee> callees;  // In the order of the op's signature.
};

// A node with the values of its inputs. Immutable once it is made. It is an ops::Object so that a
// function can capture it or take it as an argument.
struct Dataset final : ops::Object, std::enable_shared_from_this<Dataset> {
  ops::Type type() const override { return ops::Type::kVariant; }
  const DatasetOp& op() const { return *compiled->op; }
  const graph::Node& node() const { return compiled->node; }

  int64_t Int(size_t arg) const { return (*ops::Ints::Of(args[arg], ""))[0]; }
  bool Bool(size_t arg) const { return args[arg].data().data()[0] != 0; }
  const std::string& String(size_t arg) const { return args[arg].strings()[0]; }
  bool Flag(std::string_view attr, bool fallback = false) const {
    return ops::AttrReader(node().attrs).Bool(attr, fallback);
  }

  const CompiledNode* compiled = nullptr;
  std::vector<std::shared_ptr<Dataset>> inputs;
  std::vector<Tensor> args;  // Their types and ranks have been checked against the signature.
  std::vector<std::vector<ops::Value>> captures;  // For each callee.
  Samples window;     // The elements, if this is a window of group_by_window().
  uint64_t size = 1;  // The datasets in its tree. One that is used twice counts twice.
};

using DatasetPtr = std::shared_ptr<Dataset>;

// NotFound if the scope shards by file and the dataset reads none.
StatusOr<BuiltDataset> Build(const Dataset& dataset, const Scope& scope);

// A cursor over a dataset, together with all that the cursor borrows.
class DatasetIterator {
 public:
  static StatusOr<std::unique_ptr<DatasetIterator>> Start(DatasetPtr dataset, const Scope& scope,
                                                          uint64_t pass = 0);
  Cursor& cursor() const { return *cursor_; }

 private:
  DatasetPtr dataset_;
  CursorFactory open_;
  CursorPtr cursor_;
};

// The scope of a dataset that a function makes from the sample with this key.
Scope InnerScope(const Scope& outer, uint64_t key);

inline Status PositionMismatch() {
  return DataError("a position does not fit the dataset; its files may have changed");
}

// The value of every sample is a tuple of tensors, which TensorFlow calls its components.
inline const std::vector<Element>& Components(const Element& element) {
  return element.As<Nest>()->items;
}
std::vector<ops::Value> ArgumentsOf(const Element& element);
Element TupleOf(std::span<const Tensor> tensors);
Tensor ScalarOf(int64_t number);

}  // namespace headrace::compat::importer
