// map: replaces each sample with the result of a host function.
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

class MapTransform final : public Transform {
 public:
  MapTransform(std::shared_ptr<const Function> function, uint64_t stage, const Describer& describer)
      : function_(std::move(function)), stage_(stage), describer_(describer) {}

  Status Apply(std::span<Sample> samples, const Context& context) const override {
    for (Sample& sample : samples) {
      HR_RETURN_IF_ERROR(CheckRoom(samples, &sample - samples.data()));
      HR_RETURN_IF_ERROR(Attempt(sample, context, [&] { return Run(sample, context); }));
    }
    return {};
  }

 private:
  Status Run(Sample& sample, const Context& context) const {
    HR_RETURN_IF_ERROR(describer_.Enter(context, *function_, sample));
    StatusOr<Element> value = function_->Map(sample.value, context.Key(sample.key, stage_));
    if (!value.ok()) return describer_.Annotate(value.status(), function_->Name(), sample);
    sample.value = *std::move(value);
    return {};
  }

  std::shared_ptr<const Function> function_;
  uint64_t stage_;
  const Describer& describer_;
};

StatusOr<std::unique_ptr<Transform>> MakeMap(StageSetup& setup) {
  HR_ASSIGN_OR_RETURN(auto function, setup.FunctionAt(setup.stage.map()));
  setup.label = function->Name();
  return std::make_unique<MapTransform>(std::move(function), setup.id, setup.describer);
}

const bool kMapRegistered = RegisterStage(v1::Stage::kMap, OneToOneKind("map", NoCheck, MakeMap));

}  // namespace
}  // namespace headrace
