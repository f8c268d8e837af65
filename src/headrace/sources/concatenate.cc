// concatenate: the samples of indexed pipelines, one pipeline after another.
#include <algorithm>
#include <map>

#include "headrace/pipeline/mix_schedule.h"
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

class Concatenation final : public Indexed, public Describer {
 public:
  explicit Concatenation(std::vector<SourceSetup::Input> inputs) : inputs_(std::move(inputs)) {
    for (const SourceSetup::Input& input : inputs_) {
      starts_.push_back(starts_.back() + input.length);
      has_rows_ &= input.indexed->HasRows();
    }
  }

  StatusOr<Samples> Get(std::vector<Place> places, const Context& context) const override {
    return GetFromInputs(&Indexed::Get, places, context);
  }
  bool HasRows() const override { return has_rows_; }
  StatusOr<RowRefs> GetRows(std::vector<Place> places, const Context& context) const override {
    return GetFromInputs(&Indexed::GetRows, places, context);
  }
  std::string DescribeOrigin(const Origin& origin) const override {
    return DescribeInInput(inputs_, origin, "concatenate");
  }

 private:
  // Each input is asked once for all its samples, so that its native stages run in parallel.
  template <typename Items>
  StatusOr<Items> GetFromInputs(StatusOr<Items> (Indexed::*get)(std::vector<Place>, const Context&)
                                    const,
                                std::span<const Place> places, const Context& context) const {
    std::map<size_t, std::vector<size_t>> rows_by_input;
    for (size_t row = 0; row < places.size(); ++row) {
      const auto after = std::ranges::upper_bound(starts_, places[row].index);
      rows_by_input[after - starts_.begin() - 1].push_back(row);
    }
    Items items(places.size());
    // A part and a shift are meant for a batch stage of the job's own pipeline.
    Context inner = context.WithoutPart();
    inner.shift = {};
    for (const auto& [input, rows] : rows_by_input) {
      std::vector<Place> own;
      for (size_t row : rows) own.push_back({places[row].index - starts_[input], places[row].pass});
      inner.seed = MixKey(context.seed, input);  // Equal stages must not draw equal numbers.
      HR_ASSIGN_OR_RETURN(Items read, (*inputs_[input].indexed.*get)(std::move(own), inner));
      for (size_t i = 0; i < rows.size(); ++i) {
        MarkInput(items[rows[i]] = std::move(read[i]), input, inputs_.size());
      }
    }
    return items;
  }

  bool has_rows_ = true;
  std::vector<SourceSetup::Input> inputs_;
  std::vector<uint64_t> starts_ = {0};  // Each input's first index, and then the length.
};

Status CheckConcatenate(const v1::Source& source) {
  if (const int count = InputsOf(source).size(); count > 0 && count <= kSourceInputsMax) return {};
  return InvalidArgument("concatenate takes from 1 to ", kSourceInputsMax, " datasets");
}

StatusOr<Source> BuildConcatenate(SourceSetup& setup) {
  auto source = std::make_shared<Concatenation>(std::move(setup.inputs));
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
