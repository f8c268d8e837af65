// filter: keeps the samples for which a host function is true.
#include "headrace/pipeline/cursors.h"
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

StatusOr<CursorFactory> MakeFilter(CursorFactory input, StageSetup& setup) {
  HR_ASSIGN_OR_RETURN(auto function, setup.FunctionAt(setup.stage.filter()));
  setup.label = function->Name();
  const auto test = [function, id = setup.id, &describer = setup.describer](
                        Sample& sample, const Context& context) -> StatusOr<bool> {
    bool keep = true;  // A sample with a fault goes on to skip_errors.
    HR_RETURN_IF_ERROR(Attempt(sample, context, [&]() -> Status {
      HR_RETURN_IF_ERROR(describer.Enter(context, *function, sample));
      const StatusOr<bool> result = function->Test(sample.value, context.Key(sample.key, id));
      if (!result.ok()) return describer.Annotate(result.status(), function->Name(), sample);
      keep = *result;
      return {};
    }));
    return keep;
  };
  return KeepIf(std::move(input), test);
}

const bool kFilterRegistered = RegisterStage(
    v1::Stage::kFilter, {
                            .name = "filter",
                            .check = NoCheck,
                            .effect = [](const v1::Stage&) -> Effect { return effect::Filter{}; },
                            .random_access = std::nullopt,
                            .cursor = MakeFilter,
                        });

}  // namespace
}  // namespace headrace
