#include "headrace/pipeline/indexed_stages.h"

#include <algorithm>

namespace headrace {
namespace {

template <typename Getter>
class IndexedStage final : public Indexed {
 public:
  explicit IndexedStage(Getter get) : get_(std::move(get)) {}

  StatusOr<Samples> Get(std::vector<Place> places, const Context& context) const override {
    return get_(std::move(places), context);
  }

 private:
  Getter get_;
};

template <typename Getter>
IndexedPtr MakeStage(Getter get) {
  return std::make_shared<IndexedStage<Getter>>(std::move(get));
}

// A stage that only looks each place up somewhere else.
template <typename Move>
IndexedPtr Reindex(IndexedPtr input, Move move) {
  return MakeStage(
      [input = std::move(input), move](std::vector<Place> places, const Context& context) {
        for (Place& place : places) place = move(place, context);
        return input->Get(std::move(places), context);
      });
}

}  // namespace

IndexedPtr ShuffleIndexed(IndexedPtr input, uint64_t length, uint64_t stage) {
  return Reindex(std::move(input), [=](Place place, const Context& context) {
    return Place{Permute(place.index, length, context.Key(place.pass, stage)), place.pass};
  });
}

IndexedPtr StrideIndexed(IndexedPtr input, uint64_t first, uint64_t step) {
  return Reindex(std::move(input), [=](Place place, const Context&) {
    return Place{first + place.index * step, place.pass};
  });
}

IndexedPtr RepeatIndexed(IndexedPtr input, uint64_t length) {
  return Reindex(std::move(input), [=](Place place, const Context&) {
    return Place{place.index % length, InnerPass(place.pass, place.index / length)};
  });
}

IndexedPtr TransformIndexed(IndexedPtr input, std::shared_ptr<const Transform> transform) {
  return MakeStage([input = std::move(input), transform = std::move(transform)](
                       std::vector<Place> places, const Context& context) -> StatusOr<Samples> {
    HR_ASSIGN_OR_RETURN(Samples samples, input->Get(std::move(places), context));
    HR_RETURN_IF_ERROR(transform->Apply(samples, context));
    return samples;
  });
}

IndexedPtr BatchIndexed(IndexedPtr input, uint64_t length, Batcher batcher, bool resizable) {
  return MakeStage(
      [input = std::move(input), length, resizable, batcher = std::move(batcher)](
          const std::vector<Place>& places, const Context& context) -> StatusOr<Samples> {
        Samples batches;
        for (const Place& place : places) {
          const bool shifted = resizable && place.pass == context.shift.pass;
          const uint64_t first = place.index * batcher.size + (shifted ? context.shift.samples : 0);
          if (first >= length) return InvalidArgument("the pipeline has no sample ", first);
          std::vector<Place> rows(std::min(batcher.size, length - first));
          for (size_t i = 0; i < rows.size(); ++i) rows[i] = {first + i, place.pass};
          HR_ASSIGN_OR_RETURN(Samples samples, input->Get(std::move(rows), context));
          HR_ASSIGN_OR_RETURN(batches.emplace_back(), batcher.Collate(std::move(samples), context));
        }
        return batches;
      });
}

}  // namespace headrace
