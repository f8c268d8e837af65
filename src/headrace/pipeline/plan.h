// Decides how a pipeline is divided. Readers and workers each derive the same plan.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "headrace/base/status.h"
#include "headrace/proto/pipeline.pb.h"

namespace headrace {

// The length of what never ends.
inline constexpr uint64_t kEndless = UINT64_MAX;

inline constexpr uint32_t kLanesMax = 4096;
inline constexpr int kStagesMax = 256;
inline constexpr uint64_t kBatchSizeMax = 1 << 24;

inline uint64_t DivideUp(uint64_t value, uint64_t divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

struct PlannedStage {
  v1::Stage stage;
  uint64_t id = 0;            // Keys the stage's randomness.
  uint64_t input_length = 0;  // Known for indexed stages only.
};

// The stages that keep random access come first. If nothing follows them, any batch is plain
// arithmetic. Otherwise their output, or a sequential source, is cut into splits and dealt to
// lanes.
struct Plan {
  bool indexed() const { return lanes == 0; }

  std::vector<PlannedStage> indexed_stages;
  uint64_t length = 0;  // After the indexed stages.

  std::vector<PlannedStage> lane_stages;
  uint32_t lanes = 0;
  uint64_t splits = 0;
  uint64_t split_length = 0;    // Where splits are ranges of the indexed stages' output.
  bool shuffle_splits = false;  // Whether lanes take splits in a random order, several at a time.

  // The part of the lanes' merged stream that the reader delivers.
  uint64_t skip = 0;
  uint64_t take = kEndless;

  std::string warning;
};

// With `lanes` zero, the data decides. An indexed pipeline ignores `lanes`.
StatusOr<Plan> PlanPipeline(const v1::Pipeline& pipeline, uint32_t lanes);

}  // namespace headrace
