// Native one-to-one stages that replace one field of each sample.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "headrace/pipeline/registry.h"

namespace headrace {

struct FieldResult {
  Element value;
  std::string damage;  // What was wrong with a file that could be read all the same.
};

// Thread-safe, once all fusing is done.
class FieldOp {
 public:
  virtual ~FieldOp() = default;
  // The field's new value, with its memory from one call of `allocator`. A DataError if `value` is
  // damaged or does not suit the stage. All randomness must come from `keys`, which has one key for
  // this stage and one for each that it has fused.
  virtual StatusOr<FieldResult> Apply(const Element& value, std::span<const uint64_t> keys,
                                      Allocator& allocator) const = 0;
  // Whether all results have one size, as a rule. They are then written side by side, where a batch
  // stage finds them and need not copy them.
  virtual bool GivesOneSize() const { return false; }
  // See Transform::Fuse.
  virtual bool Fuse(const PlannedStage& /*next*/) { return false; }
};

// Runs `op` on that field of each sample, or on the sample itself if there is no `field`. It adds
// the thread pool, support for skip_errors, the count of damaged files, timing, and the stage's and
// the sample's name to errors.
std::unique_ptr<Transform> ApplyToField(std::unique_ptr<FieldOp> op, std::optional<Key> field,
                                        const StageSetup& setup);

}  // namespace headrace
