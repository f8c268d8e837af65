// drop: removes fields from each sample, such as an image of which views have been made.
#include <algorithm>

#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

constexpr char kDropName[] = "drop";

class DropTransform final : public Transform {
 public:
  DropTransform(const v1::Stage::Drop& settings, const Describer& describer)
      : describer_(describer) {
    for (const v1::Field& field : settings.fields()) fields_.push_back(FieldOf(field));
  }

  Status Apply(std::span<Sample> samples, const Context& context) const override {
    for (Sample& sample : samples) {
      HR_RETURN_IF_ERROR(Attempt(sample, context, [&]() -> Status {
        HR_RETURN_IF_ERROR(describer_.Materialize(sample, kDropName, context.scratch));
        const Status status = DropFrom(sample.value);
        return status.ok() ? status : describer_.Annotate(status, kDropName, sample);
      }));
    }
    return {};
  }

 private:
  Status DropFrom(Element& sample) const {
    // All are found first, since the positions in a tuple change.
    std::vector<ptrdiff_t> places;
    for (const std::optional<Key>& field : fields_) {
      HR_ASSIGN_OR_RETURN(const Element* item, FindField(sample, field));
      places.push_back(item - sample.As<Nest>()->items.data());
    }
    std::ranges::sort(places, std::greater());
    places.erase(std::unique(places.begin(), places.end()), places.end());
    Nest& nest = *sample.As<Nest>();
    for (const ptrdiff_t place : places) {
      nest.items.erase(nest.items.begin() + place);
      if (nest.kind == Nest::Kind::kDict) nest.keys.erase(nest.keys.begin() + place);
    }
    nest.host_type.clear();  // A named tuple's class needs all of its fields.
    return {};
  }

  std::vector<std::optional<Key>> fields_;
  const Describer& describer_;
};

Status CheckDrop(const v1::Stage& stage) {
  const auto& fields = stage.drop().fields();
  const auto is_named = [](const v1::Field& field) { return FieldOf(field).has_value(); };
  if (!fields.empty() && std::ranges::all_of(fields, is_named)) return {};
  return InvalidArgument("it needs one or more fields, each a dict's key or a tuple's index");
}

StatusOr<std::unique_ptr<Transform>> MakeDrop(StageSetup& setup) {
  return std::make_unique<DropTransform>(setup.stage.drop(), setup.describer);
}

const bool kDropRegistered =
    RegisterStage(v1::Stage::kDrop, OneToOneKind(kDropName, CheckDrop, MakeDrop));

}  // namespace
}  // namespace headrace
