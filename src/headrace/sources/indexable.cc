// from_indexable: what a host function returns for each index.
#include "headrace/pipeline/listed_files.h"
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

class IndexableSource final : public IndexedSource {
 public:
  explicit IndexableSource(std::shared_ptr<const Function> get) : get_(std::move(get)) {}

 private:
  StatusOr<Element> Load(const Sample& sample, const Context& context) const override {
    StatusOr<Element> value = get_->Map(Element(static_cast<int64_t>(sample.origin.index)),
                                        context.Key(sample.key, kSourceStage));
    if (!value.ok()) return Annotate(value.status(), get_->Name(), sample);
    return value;
  }

  std::shared_ptr<const Function> get_;
};

StatusOr<Source> BuildIndexable(SourceSetup& setup) {
  HR_RETURN_IF_ERROR(ListedFiles(setup.source).CheckSome());
  HR_ASSIGN_OR_RETURN(auto get, setup.FunctionAt(setup.source.indexable()));
  setup.label = get->Name();
  return AsSource(std::make_shared<IndexableSource>(std::move(get)));
}

const bool kIndexableRegistered =
    RegisterSource(v1::Source::kIndexable, {
                                               .name = "from_indexable",
                                               .access = Access::kRandom,
                                               .has_files = false,
                                               .identify = nullptr,
                                               .build = BuildIndexable,
                                           });

}  // namespace
}  // namespace headrace
