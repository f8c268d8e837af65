// What the image stages share. Consecutive stages on one field run as one, an image at a time, so
// that no pixel is computed and then dropped, and the image stays in the processor's cache.
#pragma once

#include <memory>
#include <vector>

#include "headrace/media/image_program.h"
#include "headrace/stages/field_op.h"
#include "headrace/stages/image/image_array.h"

namespace headrace {

// Changes an image of any type in place, so it can follow normalize. Thread-safe.
class ArrayOp {
 public:
  virtual ~ArrayOp() = default;
  // All frames of a clip get the same `random`. A DataError if the image does not suit it.
  virtual Status Apply(const ImageArray& image, Random& random) const = 0;
};

// The work of some stages: the program, and then the ArrayOps.
struct FusedStages {
  ImageProgram program;
  std::vector<std::unique_ptr<const ArrayOp>> array_ops;
};

// In the order in which they can be fused. kDecode and kNormalize come at most once.
enum class ImagePhase { kDecode, kPixels, kNormalize, kArray };

struct ImageStageKind {
  Required<const char*> name;  // Of the Python method.
  Required<CheckStage> check;
  // Adds exactly one operation, at the place that `phase` names.
  Required<void (*)(const v1::ImageStage&, FusedStages&)> append;
  ImagePhase phase = ImagePhase::kPixels;
  const char* name_in_states = nullptr;  // If it is not `name`.
};

// Returns true.
bool RegisterImageStage(v1::ImageStage::OpCase op_case, const ImageStageKind& kind);

// Registers a stage whose settings are checked by making its operation. Returns true.
template <StatusOr<PixelOpPtr> (*kMake)(const v1::ImageStage&)>
bool RegisterPixelStage(v1::ImageStage::OpCase op_case, const char* name) {
  const CheckStage check = [](const v1::Stage& stage) { return kMake(stage.image()).status(); };
  const auto append = [](const v1::ImageStage& stage, FusedStages& stages) {
    stages.program.ops.emplace_back(*kMake(stage));
  };
  return RegisterImageStage(op_case, {name, check, +append});
}

// Checks the `size` argument of a stage.
Status CheckImageSize(int64_t height, int64_t width);
// Checks that `range` lies between `low` and `high`, and does not fall.
Status CheckBounds(const char* argument, const v1::ImageStage::Range& range, double low,
                   double high);

}  // namespace headrace
