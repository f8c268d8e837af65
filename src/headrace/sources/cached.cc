// cache: the saved samples of a pipeline, with the keys that the pipeline itself would give them.
// So the stages that follow draw the same numbers with the cache as without it.
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

class Renumbered final : public Indexed {
 public:
  Renumbered(IndexedPtr stored, IndexedPtr numbering)
      : stored_(std::move(stored)), numbering_(std::move(numbering)) {}

  StatusOr<Samples> Get(std::vector<Place> places, const Context& context) const override {
    return WithKeys(stored_->Get(places, context), places, context);
  }
  bool HasRows() const override { return stored_->HasRows(); }
  StatusOr<RowRefs> GetRows(std::vector<Place> places, const Context& context) const override {
    return WithKeys(stored_->GetRows(places, context), places, context);
  }

 private:
  template <typename Items>
  StatusOr<Items> WithKeys(StatusOr<Items> items, const std::vector<Place>& places,
                           const Context& context) const {
    if (!items.ok()) return items;
    // A part and a shift are meant for a batch stage of the job's own pipeline.
    Context inner = context.WithoutPart();
    inner.shift = {};
    HR_ASSIGN_OR_RETURN(const Samples numbers, numbering_->Get(places, inner));
    if (numbers.size() != items->size()) return MismatchedData();
    for (size_t i = 0; i < numbers.size(); ++i) {
      (*items)[i].key = numbers[i].key;
      (*items)[i].identity = numbers[i].identity;
    }
    return items;
  }

  IndexedPtr stored_;
  IndexedPtr numbering_;
};

StatusOr<Source> BuildCached(SourceSetup& setup) {
  if (setup.inputs.size() != 2 || setup.inputs[0].length != setup.inputs[1].length) {
    return MismatchedData();
  }
  Source source{.describer = setup.inputs[0].describer, .indexed = setup.inputs[0].indexed};
  if (setup.source.cached().renumbers()) {
    source.indexed = std::make_shared<Renumbered>(source.indexed, setup.inputs[1].indexed);
  }
  return source;
}

const bool kCachedRegistered =
    RegisterSource(v1::Source::kCached, {
                                            .name = "cache",
                                            .access = Access::kIndexedInputs,
                                            .has_files = false,
                                            .identify = nullptr,
                                            .build = BuildCached,
                                            .stands_in = true,
                                        });

}  // namespace
}  // namespace headrace
