// Decides how a pipeline's work is divided. Readers and workers each derive the same plan.
//
// Loader states refer to places in a plan, so a change to how a given pipeline and lane count are
// planned is a change of their format.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "headrace/pipeline/split_cursor.h"
#include "headrace/pipeline/stage_order.h"

namespace headrace {

struct PlannedCourse;

inline constexpr uint32_t kLanesMax = 4096;
inline constexpr int kStagesMax = 256;
inline constexpr uint32_t kWorldSizeMax = 1 << 20;

// Of one stage that drops the samples with a fault.
struct SkipRule {
  double fraction_max = 0;
  bool sees_all = false;  // It comes before the shard point, so every lane counts the same samples.
};

// The stages that keep random access come first. If no other stage follows them, the plan is
// indexed: batch k can be computed from k alone. Otherwise their output, or a source without random
// access, is cut into splits, and lanes run the remaining stages on those.
//
// The lanes divide the splits between them. If there is a shard point, every lane reads all splits,
// and they divide the samples that reach that point. Either is done round-robin or on demand. On
// demand, each sample at a shard point counts as a split of its own.
struct Plan {
  bool indexed() const { return lanes == 0; }
  bool HasLane(uint32_t lane) const { return on_demand || lane < lanes; }

  PlannedStages indexed_stages;
  uint64_t length = 0;  // After the indexed stages.

  PlannedStages lane_stages;
  uint32_t lanes = 0;  // On demand: the most that are worth running.
  uint64_t splits = 0;
  uint64_t split_length = 0;    // Where splits are ranges of the indexed stages' output.
  bool shuffle_splits = false;  // Whether lanes take splits in a random order, several at a time.
  bool has_shard_point = false;
  uint32_t interleaved = kInterleavedMax;  // How many splits a lane reads at a time, if shuffled.
  std::optional<IndexPeriods> periods;     // Of ranges. Those of a mix's input are its passes.
  bool is_input = false;                   // Of a mix that runs in lanes.

  // For a mix that runs in lanes. See mix_plan.h.
  struct Mix {
    // If not zero, a merge gives each lane turns by its rate. As in IndexPeriods, of the mix's
    // count.
    uint64_t unit = 0;
    uint64_t units = 1;
    bool marks_ends = false;  // That merge also ends the mix, so a lane may outlast a share.
    bool is_even = false;     // Lanes are read at equal rates, whatever their shares.
    // About how many more samples a lane takes until an output carries the mark of an end.
    uint64_t mark_delay = 0;
  } mix;

  bool on_demand = false;
  uint64_t on_demand_splits = 0;  // Of all passes. kEndless also if only the lanes can find out.

  // The part of the lanes' merged stream that the reader delivers.
  uint64_t skip = 0;
  uint64_t take = kEndless;
  uint32_t round_size = 0;  // If not zero, the stream takes this many batches at a lane's turn.

  // The batch stage whose size may change when a job resumes. All zero if there is none.
  struct Resizable {
    uint64_t id = 0;
    uint64_t input_length = 0;
    effect::Batch batch;
  } resizable;

  // Of a source with inputs. Each is indexed, or has at most a lane for each of its splits.
  std::vector<Plan> inputs;
  // Set if the source is a mix with random access, whose inputs are all indexed.
  std::shared_ptr<const MixOrder> mix_order;
  // First those of the inputs, in order, and then its own.
  std::vector<SkipRule> skip_rules;

  // How many outputs an epoch has, if it ends and that is known.
  std::optional<uint64_t> outputs;

  // Set if the pipeline has changed within the epoch. See course.h.
  std::shared_ptr<const PlannedCourse> course;

  bool is_v1 = false;  // See Division.has_plan_v1.
  std::string warning;
};

StatusOr<Plan> PlanPipeline(const v1::Pipeline& pipeline, const v1::Division& division);

// The rows of its input that an indexed batch stage puts at `place`. The count may be zero.
BatchPart RowsOfBatch(const PlannedStage& planned, const Place& place, const Shift& shift);
// Where a shuffle of its whole input finds `place`.
Place FindShuffled(const PlannedStage& planned, Place place, uint64_t seed, uint64_t epoch);

}  // namespace headrace
