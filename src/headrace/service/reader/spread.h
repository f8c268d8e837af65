// Shares out a stream's last batches, so that every rank has real samples in every step.
//
// Each step takes whole batches, and cuts them into one part for each rank if it has too few. So
// the place after a step is always between two batches, and any number of ranks can go on from
// there. With 4 ranks and batches of 8, 8, 8, 8 and 3, one step cuts the first two batches into
// four parts, and the last step cuts the other three.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "headrace/pipeline/plan.h"
#include "headrace/pipeline/sample.h"
#include "headrace/service/reader/options.h"

namespace headrace::service {

// Replaces kSpread where it does not apply: by kDrop or kPad if the batch stage has that remainder,
// and by kPad for a single rank.
RankShare ResolveLastStep(RankShare share, const Plan& plan);

// Who cuts a batch into parts. If nobody can, ranks get padding, if the trainer allows it.
enum class Cutting {
  kImpossible,
  kByReader,  // It slices the whole batch.
  kByWorker,  // The worker makes a batch of those samples. A lane has to run again for that.
};
Cutting CuttingOf(const Plan& plan, const RankShare& share);

// How many batches the next step takes, given the rows of all that are left. None if there is no
// way to give each rank a row in each step.
std::optional<size_t> StepLength(std::span<const uint64_t> rows, uint32_t world_size);

// A rank's rows, when runs of rows are divided between all ranks. There must be no more runs than
// ranks, and no fewer rows. With runs of 8 and 3 rows, 4 ranks get 3, 3 and 2 of the first, and 3.
struct RankPart {
  size_t run = 0;
  BatchPart rows;
};
RankPart PartOf(std::span<const uint64_t> runs, const RankShare& share);

Status UnexpectedPadding(const RankShare& share);

}  // namespace headrace::service
