// Native one-to-one stages that compute one field of each sample from another.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "headrace/pipeline/registry.h"

namespace headrace {

// What one call of a FieldOp gets beside the field's value.
struct FieldCall {
  // All randomness must come from these: one for the stage, and one for each that it has fused.
  std::span<const uint64_t> keys;
  Allocator& allocator;  // For the new value, in one call.
  Allocator& scratch;    // For all else.
  Sample& sample;        // To find its other fields in. The op changes none of its values.
};

struct FieldResult {
  Element value;
  std::string damage;  // What was wrong with a file that could be read all the same.
  // More fields. Each replaces what FindNestedField finds, or else is added to the sample.
  std::vector<std::pair<Key, Element>> others;
};

// Thread-safe, once all fusing is done.
class FieldOp {
 public:
  virtual ~FieldOp() = default;
  // A DataError if `value` is damaged or does not suit the stage.
  virtual StatusOr<FieldResult> Apply(const Element& value, const FieldCall& call) const = 0;
  // Whether all results have one size, as a rule. They are then written side by side, where a batch
  // stage finds them and need not copy them.
  virtual bool GivesOneSize() const { return false; }
  // See Transform::Fuse.
  virtual bool Fuse(const PlannedStage& /*next*/) { return false; }
};

// Runs `op` on that field of each sample, or on the sample itself if there is no `field`. The
// result goes where PlaceOfResult says. It adds the thread pool, support for skip_errors, the count
// of damaged files, timing, and the stage's and the sample's name to errors.
std::unique_ptr<Transform> ApplyToField(std::unique_ptr<FieldOp> op, std::optional<Key> field,
                                        std::optional<Key> into, const StageSetup& setup);

// The field `into`, which is added if `sample` lacks it, or else `field`. A sample that is itself
// the input becomes a dict with `into` alone.
StatusOr<Element*> PlaceOfResult(Element& sample, const std::optional<Key>& field,
                                 const std::optional<Key>& into);

// Where a stage whose settings have `field` and `into` puts its result.
template <typename Settings>
std::optional<Key> ResultFieldOf(const Settings& settings) {
  return FieldOf(FieldOf(settings.into()) ? settings.into() : settings.field());
}

// As FindField. But if the sample has no item of that very name, dots in it lead into the dicts and
// tuples that the sample holds, as in "objects.bbox" or "1.boxes".
StatusOr<Element*> FindNestedField(Element& sample, const Key& field);

}  // namespace headrace
