// The values that stages pass on, and what they run with.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "headrace/base/buffer.h"
#include "headrace/base/random.h"
#include "headrace/base/thread_pool.h"
#include "headrace/tensor/element.h"

namespace headrace {

// The item of a sample that a stage's description names, if it names one.
template <typename Description>
std::optional<Key> FieldOf(const Description& description) {
  if (description.has_name()) return description.name();
  if (description.has_position()) return description.position();
  return std::nullopt;
}

// That item of `sample`, or the sample itself if there is no `field`. A DataError if it lacks it.
// A field such as "jpg;png" is the first of these that the sample has. That item gets the field's
// name, so that all samples have the same keys.
StatusOr<Element*> FindField(Element& sample, const std::optional<Key>& field);

struct Joined;
class JoinLog;

// Where in the source a sample came from. An indexed source leaves `split` at zero.
struct Origin {
  uint64_t split = 0;
  uint64_t index = 0;
  uint64_t offset = 0;  // In a file, in bytes.
  uint64_t input = 0;   // Which of a mix's inputs. Nested mixes each add a digit.
  // What a batch or a packed row is made of, if the context has `joins`. See provenance.h.
  const Joined* joined = nullptr;
  uint64_t turn = 0;  // Counts the samples of its lane's source in one pass, from 1. See reach.h.
};

// A sample or, after a batch stage, a batch.
struct Sample {
  Element value;
  uint64_t key = 0;       // Unique within the epoch. It keys all randomness applied to the sample.
  uint64_t identity = 0;  // Unique within a pass, and the same in all passes. Not for batches.
  Origin origin;          // For a batch, that of its first row.
  bool is_batch = false;
  uint64_t valid_rows = 1;
  Status fault;  // If not OK, it has no value and is on its way to skip_errors.
};

using Samples = std::vector<Sample>;

struct ColumnBlock;

// A sample that is still a row of a block of columns. The stages that only pick samples pass these
// on, and a batch stage copies the columns, so no value is made for a row. See column_block.h.
struct RowRef {
  std::shared_ptr<const ColumnBlock> block;
  uint64_t number = 0;  // In the block.
  uint64_t key = 0;     // The rest is as in Sample.
  uint64_t identity = 0;
  Origin origin;
};

using RowRefs = std::vector<RowRef>;

// Folds the keys of samples or rows, in order, into `digest`.
template <typename Items>
uint64_t Digest(const Items& items, uint64_t digest = 0) {
  for (const auto& item : items) digest = MixKey(digest, item.key);
  return digest;
}

// The numbers of the splits that one lane of an on-demand plan has been given.
class GrantedSplits {
 public:
  virtual ~GrantedSplits() = default;
  // The lane's split at `turn`, or none if it gets fewer. Aborted if that is not known yet.
  virtual StatusOr<std::optional<uint64_t>> At(uint64_t turn, const std::stop_token& stop) = 0;
};

// Moves the batches of one pass of an indexed plan by some samples. A job that has taken 10 samples
// and resumes with batches of 4 has a shift of 2, so that batch 2 starts at sample 10.
struct Shift {
  uint64_t pass = 0;
  int64_t samples = 0;
};

// Some rows of a batch, which are to make a batch of their own. In an indexed plan they may go on
// into the batches that follow.
struct BatchPart {
  uint64_t first = 0;
  uint64_t count = 0;
};

// What the skip_errors stages have come across: in one lane, or in one output of an indexed plan.
struct Skips {
  struct Count {
    uint64_t seen = 0;
    uint64_t skipped = 0;
  };

  std::vector<Count> counts;        // One for each stage.
  std::vector<std::string> errors;  // A few, until someone takes them.
  Status last_fault;
};

// What was wrong with the samples that were read for one output. It travels with the output, and
// the reader counts it when the trainer takes that. So what is computed twice counts once.
struct Flaws {
  static constexpr size_t kMessagesMax = 10;

  bool empty() const { return skips.counts.empty() && damaged == 0 && truncated == 0; }

  Skips skips;           // In an indexed plan. A lane's counts are part of its position instead.
  uint64_t damaged = 0;  // The files that were read in spite of damage.
  std::vector<std::string> damage;  // About the first few.

  uint64_t truncated = 0;                // The documents whose ends were cut off.
  std::vector<std::string> truncations;  // About the first few.
};

// What the merge of the lanes must know of one lane's output. See Cursor::Mark.
struct LaneMarks {
  bool operator==(const LaneMarks&) const = default;

  // It never falls within a lane. The merge takes no output of a later period while any lane has
  // one of an earlier period.
  uint64_t period = 0;
  // Numbers of a mix's inputs, rising, of which the lane has no more. The stream ends once every
  // lane that has not ended has given an output with the same input here.
  std::vector<uint32_t> exhausted;
  // The rest stays within the lane. Its periods are numbered so far apart.
  uint64_t step = 1;
  uint64_t indexed_pass = 0;  // Of a repeat among the indexed stages.
  // From a mix's input to the mix alone: at least this part of the lane's share is still to come.
  double unread = 0;
};

// What the value of an output is. All else about it, such as a lane's position, stays the same.
enum class Contents {
  kData,
  kNothing,     // For a reader that only wants to know where a later step is.
  kProvenance,  // See DescribeRows in provenance.h.
};

// What a pipeline hands out. The value is native.
struct Output {
  Element value;
  uint64_t valid_rows = 1;
  Flaws flaws;
  LaneMarks marks;  // Of a lane's output.
};

// A few bad samples at the start say little about the rest, and this many do.
inline constexpr uint64_t kSeenMin = 10'000;

// An error if more than `fraction_max` of the samples were skipped. It takes their number to be at
// least `seen_min`.
Status CheckSkipped(const Skips::Count& count, double fraction_max, uint64_t seen_min = 0);

// A shuffle's window closes where the course has changed, as it would have at the end of the data.
// So it has the same samples whenever it is read.
enum class WindowRead : uint8_t { kNone, kFirst, kLater };

// Everything referred to must outlive the call that receives the context.
struct Context {
  uint64_t Key(uint64_t sample_key, uint64_t stage) const {
    return MixKey(seed, epoch, sample_key, stage);
  }
  // For the input of a batch stage.
  Context WithoutPart() const {
    Context whole = *this;
    whole.part.reset();
    return whole;
  }
  // Whether a source is to give no more for now, where the course has changed.
  bool StopsAtChange(bool has_read) const {
    return window == WindowRead::kLater || (window == WindowRead::kFirst && has_read);
  }
  Status Check() const {
    return stop.stop_requested() ? Error(StatusCode::kCancelled, "cancelled") : Status();
  }

  uint64_t seed = 0;
  uint64_t epoch = 0;
  ThreadPool& threads;  // For native stages.
  Allocator& scratch;   // For values that a later stage replaces.
  Allocator& output;    // For values that are likely to reach the reader.
  std::stop_token stop;
  GrantedSplits* granted = nullptr;
  Shift shift;
  std::optional<BatchPart> part;  // What the last batch stage is to make.
  // If set, it is told of each stage and sample before the one is run on the other.
  std::function<void(const std::string&)> trace;
  // If set, it is called between the samples of a long replay, and may run other work meanwhile.
  std::function<void()> yield;
  const std::string* supplied = nullptr;  // For a source of that kind: the sample.
  bool keeps_faults = false;              // Whether a skip_errors stage follows.
  // The lane's or the output's. Both are null while a lane is being restored.
  Skips* skips = nullptr;
  Flaws* flaws = nullptr;
  WindowRead window = WindowRead::kNone;  // Set by a shuffle that follows the source.
  bool wants_stand_in = false;            // See Program::Compute.
  Contents contents = Contents::kData;
  // Set for Contents::kProvenance. A stage that makes one sample of several notes them here.
  JoinLog* joins = nullptr;
};

// Marks an error as the worker's and not the sample's: on this worker a file is missing, forbidden
// or of another version. Another worker may succeed.
Status AsWorkerFault(Status status);
bool IsWorkerFault(const Status& status);

// Does `work`, unless the sample already has a fault. If skip_errors follows, an error caused by
// the data is stored in the sample and not returned.
template <typename Work>
Status Attempt(Sample& sample, const Context& context, Work work) {
  if (!sample.fault.ok()) return {};
  Status status = work();
  if (!context.keeps_faults || status.code() != StatusCode::kDataLoss || IsWorkerFault(status))
    return status;
  sample.value = {};
  sample.fault = std::move(status);
  return {};
}

// Call it before computing `samples[made]`. It fails if, going by the size of the first few values,
// all of `samples` would not fit in memory.
Status CheckRoom(std::span<const Sample> samples, size_t made);

// The `count`th pass that a repeat stage makes during `pass`. Successive passes get successive
// numbers, and the very first is zero, as in a pipeline that does not repeat.
constexpr uint64_t InnerPass(uint64_t pass, uint64_t count) { return Scramble(pass) + count; }

}  // namespace headrace
