// The bytes that the reader sends with each request, such as the indices from a PyTorch sampler.
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

class SuppliedSource final : public IndexedSource {
 private:
  StatusOr<Element> Load(const Sample&, const Context& context) const override {
    if (!context.supplied) return InvalidArgument("a sample is not supplied");
    return Element(Blob{Blob::Kind::kBytes, Buffer::CopyOf(*context.supplied)});
  }
};

StatusOr<Source> BuildSupplied(SourceSetup& setup) {
  setup.label.clear();
  return AsSource(std::make_shared<SuppliedSource>());
}

const bool kSuppliedRegistered =
    RegisterSource(v1::Source::kSupplied, {
                                              .name = "supplied",
                                              .access = Access::kSupplied,
                                              .has_files = false,
                                              .identify = nullptr,
                                              .build = BuildSupplied,
                                          });

}  // namespace
}  // namespace headrace
