// The order of an indexed pipeline's samples, apart from the pipeline, so that a change of course
// can replace it with what is left of it. See Order in proto/course.proto.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "headrace/pipeline/index_set.h"
#include "headrace/pipeline/mix_order.h"
#include "headrace/pipeline/plan.h"
#include "headrace/proto/course.pb.h"

namespace headrace {

// The stages that pick samples, once they have been taken out of a pipeline's plan.
struct OrderShape {
  v1::Order whole;      // What they did.
  uint64_t key = 0;     // See InputKey.
  PlannedStages picks;  // Those that make one pass.
  bool repeats = false;
  bool is_shuffled = false;
  // How often a pass has each sample of the source. Zero: it cannot take in more samples.
  uint64_t copies = 0;
  std::string obstacle;            // A stage under which the source cannot change, if there is one.
  std::vector<OrderShape> inputs;  // Of a mix that can change.
};

// Takes those stages out of the first `end` indexed stages, and out of the inputs' plans, and moves
// `end` to match. An index of what remains is one that OrderLookup gives.
OrderShape ExtractOrder(Plan& plan, const v1::Source& source, size_t& end);

// The mix's message without its inputs' pipelines.
v1::Source::Mix WeightsOfMix(const v1::Source::Mix& mix);

// It may be kEndless.
uint64_t OrderLength(const v1::Order& order);
// For a pass of a mix.
StatusOr<MixOrder> OrderOfMix(const v1::Order::Pass& pass);

// The samples of `order` that are not `taken`, as the changed pipeline with `shape` goes on with
// them. Without a shape, the pipeline is as it was. Fails, saying why, if it cannot go on.
StatusOr<v1::Order> RestOf(const v1::Order& order, const IndexSet& taken, const OrderShape* shape);

// Puts sample `index` of the order `old` back into `rest`, which is what is left of it.
Status PutBack(v1::Order& rest, const v1::Order& old, uint64_t index);

// Finds the samples of an order. Immutable, and so thread-safe.
class OrderLookup {
 public:
  // Fails unless the order fits the shape. It may have inputs that the shape lacks.
  static StatusOr<std::shared_ptr<const OrderLookup>> Make(const v1::Order& order,
                                                           const OrderShape& shape);
  virtual ~OrderLookup() = default;

  // `place` is within the order. None if its sample is of an input that has been dropped.
  virtual std::optional<Place> Find(Place place, uint64_t seed, uint64_t epoch) const = 0;
};

inline Status CourseMismatch() {
  return InvalidArgument("the state's course does not fit this pipeline");
}

}  // namespace headrace
