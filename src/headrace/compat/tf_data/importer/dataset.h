// A dataset op with its inputs, and how it becomes cursors.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/compat/tf_data/importer/counts.h"
#include "headrace/compat/tf_data/importer/runtime.h"
#include "headrace/graph/graph.h"
#include "headrace/ops/tensors.h"
#include "headrace/pipeline/cursor.h"

namespace headrace::compat::importer {

class Recipe;
class TensorFunction;
struct Dataset;

// As the number of shards: as many as there are parts.
inline constexpr int64_t kShardHint = -1;
// Datasets on top of each other, counting through the functions that make them.
inline constexpr int kDepthMax = 512;
// Of a batch, and of what waits in groups.
inline constexpr uint64_t kHeldBytesMax = uint64_t{2} << 30;

// What a part is to get of a dataset.
enum class Share {
  kWhole,
  kRows,     // Every nth element.
  kNames,    // Likewise, but from before any shuffle. The elements name files.
  kSources,  // What it makes of every nth element of its sources.
  kFiles,    // What it makes of every nth file.
  kHinted,   // What it makes of the output of shard(SHARD_HINT, ...).
};

// Where in a part's tree a dataset is built.
struct Scope {
  Part* part = nullptr;
  Share share = Share::kWhole;
  bool rotates = false;       // Whether the deal starts one part further on each pass.
  bool keeps_faults = false;  // Whether a bad element goes on as a fault, for ignore_errors().
  bool logs_faults = false;   // Whether it is logged when it is dropped.
  bool is_cut = false;        // Whether take(), skip() or shard() picks from it by place.
  bool is_inner = false;      // Whether it is made for one element of another.
  uint64_t stage = 0;         // Keys the randomness here.
  int depth = 0;
  uint64_t copies = 1;  // How many of it the interleaves above may have open.
};

// The factory's `lane` is the part. It borrows the dataset and the scope's part.
struct Built {
  CursorFactory open;
  int64_t cardinality = kUnknown;  // Of the whole, whatever the share.
  uint64_t parts_max = 0;          // How many parts the share can feed. Zero: nothing is dealt.
  bool rotates = false;            // Whether another pass feeds other parts.
};

using Inputs = std::vector<Built>;

// One dataset op.
struct Kind {
  // How its elements relate to its inputs'.
  enum class Flow { kIndexed, kReader, kUnchanged, kOneToOne, kShuffle, kOther };

  std::string_view op;
  // A letter for each input:
  //   d  a dataset             i  an int64 scalar       S  a tensor of strings
  //   D  N datasets            b  a bool scalar         T  a tensor for each of Toutput_types
  //   _  of no use here        s  a string scalar       v  an int64 vector, and V for N of those
  // Any other letter stands for a function's captured values; see CalleeSlot.
  std::string_view slots;
  Flow flow;
  // The inputs have been built for their shares. Only sources and shard() look at the scope's.
  StatusOr<Built> (*build)(const Dataset&, Inputs&, const Scope&);
};

// Null if it is not supported.
const Kind* FindKind(std::string_view op);
// In a function that gives a dataset, a call of another such counts too. It has no `build`, since
// it stands for what it gives.
const Kind* KindInFunction(const graph::Node& node);
// Such a node stands in for a resource that is not used here.
inline bool IsDummy(const graph::Node& node) { return node.op.starts_with("Dummy"); }

// A dataset node, with its functions compiled.
struct Step {
  struct Callee {
    std::shared_ptr<const TensorFunction> tensors;
    std::shared_ptr<const Recipe> recipe;  // In its place, if the function gives a dataset.
  };

  const Kind* kind = nullptr;
  graph::Node node;
  std::vector<Callee> callees;  // In the order of their slots.
};

// Immutable once it is made. As a value, it can be captured by a function or passed to one.
struct Dataset final : ops::Object, std::enable_shared_from_this<Dataset> {
  ops::Type type() const override { return ops::Type::kVariant; }

  int64_t Int(size_t arg) const { return (*ops::Ints::Of(args[arg], ""))[0]; }
  bool Bool(size_t arg) const { return args[arg].data().data()[0] != 0; }
  const std::string& String(size_t arg) const { return args[arg].strings()[0]; }
  bool Flag(std::string_view attr, bool usual = false) const {
    return ops::AttrReader(step->node.attrs).Bool(attr, usual);
  }

  const Step* step = nullptr;
  std::vector<std::shared_ptr<Dataset>> inputs;
  std::vector<Tensor> args;                       // Of the types and ranks that the slots say.
  std::vector<std::vector<ops::Value>> captures;  // For each callee.
  Samples window;                                 // For a group that is being reduced.
  uint64_t size = 1;                              // Of its tree, with shared parts counted anew.
};

using DatasetPtr = std::shared_ptr<Dataset>;

// NotFound if files are to be dealt and there are none.
StatusOr<Built> Build(const Dataset& dataset, const Scope& scope);

// A dataset with its one cursor.
class Running {
 public:
  static StatusOr<std::unique_ptr<Running>> Start(DatasetPtr dataset, const Scope& scope,
                                                  uint64_t pass = 0);
  Cursor& cursor() const { return *cursor_; }

 private:
  DatasetPtr dataset_;
  CursorFactory open_;
  CursorPtr cursor_;
};

// That of a dataset which a function makes of the sample with this key.
Scope InnerScope(const Scope& outer, uint64_t key);

inline Status PositionMisfit() {
  return DataError("a position does not fit the dataset; its files may have changed");
}

}  // namespace headrace::compat::importer
