// concatenate: the samples of indexed pipelines, one pipeline after another.
#include <algorithm>
#include <numeric>

#include "headrace/sources/joined_inputs.h"

namespace headrace {
namespace {

class Concatenation final : public JoinedInputs {
 public:
  Concatenation(std::vector<SourceSetup::Input> parts, std::vector<uint64_t> keys)
      : JoinedInputs(std::move(parts), std::move(keys)) {
    for (const SourceSetup::Input& input : inputs())
      starts_.push_back(starts_.back() + input.length);
  }

 private:
  MixDraw Find(uint64_t index) const override {
    const auto start = std::ranges::upper_bound(starts_, index) - 1;
    return {static_cast<uint32_t>(start - starts_.begin()), index - *start};
  }
  std::string InputLabel(size_t input) const override {
    return absl::StrCat("input ", input, " of concatenate");
  }

  std::vector<uint64_t> starts_ = {0};  // Each input's first index, and then the length.
};

Status CheckConcatenate(const v1::Source& source) {
  if (const int count = InputsOf(source).size(); count > 0 && count <= kSourceInputsMax) return {};
  return InvalidArgument("concatenate takes from 1 to ", kSourceInputsMax, " datasets");
}

StatusOr<Source> BuildConcatenate(SourceSetup& setup) {
  std::vector<uint64_t> keys(setup.inputs.size());
  std::iota(keys.begin(), keys.end(), 0);
  auto source = std::make_shared<Concatenation>(std::move(setup.inputs), std::move(keys));
  return Source{.describer = source, .indexed = source};
}

const bool kConcatenateRegistered =
    RegisterSource(v1::Source::kConcatenate, {
                                                 .name = "concatenate",
                                                 .access = Access::kIndexedInputs,
                                                 .has_files = false,
                                                 .identify = nullptr,
                                                 .build = BuildConcatenate,
                                                 .check = CheckConcatenate,
                                             });

}  // namespace
}  // namespace headrace
