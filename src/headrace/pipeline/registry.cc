#include "headrace/pipeline/registry.h"

#include <map>
#include <utility>

namespace headrace {
namespace {

// Written only before main() begins.
auto& StageKinds() {
  static auto& kinds = *new std::map<std::pair<int, int>, StageKind>;
  return kinds;
}

auto& SourceKinds() {
  static auto& kinds = *new std::map<int, SourceKind>;
  return kinds;
}

}  // namespace

StatusOr<std::shared_ptr<const Function>> Attachments::FunctionAt(
    const v1::FunctionRef& function) const {
  if (function.index() >= functions.size()) {
    return InvalidArgument("the pipeline has no function ", function.index());
  }
  if (disk_cache && cache.keeps_remote) functions[function.index()]->UseCache(disk_cache);
  return functions[function.index()];
}

StatusOr<std::shared_ptr<const UrlReader>> Attachments::UrlsAt(
    bool has_function, const v1::FunctionRef& function) const {
  if (!has_function) return nullptr;
  HR_ASSIGN_OR_RETURN(const auto found, FunctionAt(function));
  return found->Urls();
}

StatusOr<const Element*> Attachments::ConstantAt(uint32_t index) const {
  if (index < constants.size()) return &constants[index];
  return InvalidArgument("the pipeline has no constant ", index);
}

std::span<const std::string> Attachments::StringsAt(uint32_t index) const {
  const Tensor* strings = Find<Tensor>(index);
  if (!strings || !IsString(strings->dtype())) return {};
  return strings->strings();
}

std::span<const int64_t> Attachments::IntegersAt(uint32_t index) const {
  const Tensor* numbers = Find<Tensor>(index);
  if (!numbers || numbers->dtype() != DType::kInt64) return {};
  return {reinterpret_cast<const int64_t*>(numbers->data().data()), numbers->data().size() / 8};
}

StageKind OneToOneKind(const char* name, CheckStage check, MakeTransform transform) {
  return {.name = name,
          .check = check,
          .effect = [](const v1::Stage&) -> Effect { return effect::OneToOne{}; },
          .random_access = RandomAccess{.length = SameLength,
                                        .find = [](const PlannedStage&, Place place, uint64_t,
                                                   uint64_t) { return place; }},
          .cursor = nullptr,
          .transform = transform};
}

bool RegisterStage(v1::Stage::KindCase kind_case, const StageKind& kind,
                   v1::ImageStage::OpCase op_case) {
  return StageKinds().insert({{kind_case, op_case}, kind}).second;
}

bool RegisterSource(v1::Source::KindCase kind_case, const SourceKind& kind) {
  return SourceKinds().insert({kind_case, kind}).second;
}

StatusOr<const StageKind*> KindOf(const v1::Stage& stage) {
  const auto found = StageKinds().find({stage.kind_case(), stage.image().op_case()});
  if (found == StageKinds().end()) return InvalidArgument("a stage is unknown");
  return &found->second;
}

StatusOr<const SourceKind*> KindOf(const v1::Source& source) {
  const auto found = SourceKinds().find(source.kind_case());
  if (found == SourceKinds().end()) return InvalidArgument("the pipeline's source is unknown");
  return &found->second;
}

bool HasAccess(const v1::Source& source, Access access) {
  const StatusOr<const SourceKind*> kind = KindOf(source);
  return kind.ok() && (*kind)->access == access;
}

std::vector<std::string> StageNames() {
  std::vector<std::string> names;
  for (const auto& [cases, kind] : StageKinds()) names.emplace_back(kind.name.get());
  return names;
}

std::vector<std::string> SourceNames() {
  std::vector<std::string> names;
  for (const auto& [number, kind] : SourceKinds()) {
    names.push_back(v1::Source::descriptor()->FindFieldByNumber(number)->name());
  }
  return names;
}

}  // namespace headrace
