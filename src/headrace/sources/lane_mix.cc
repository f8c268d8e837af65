#include "headrace/sources/lane_mix.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "headrace/pipeline/course.h"
#include "headrace/pipeline/mix_plan.h"
#include "headrace/pipeline/mix_schedule.h"

namespace headrace {
namespace {

// What the lanes read ahead: in one input each, and all together.
constexpr uint64_t kMixChunkBytesMax = 1 << 20;
constexpr uint64_t kMixAheadBytes = 64 << 20;
// A smaller weight would put its samples at no finite time.
constexpr double kMixWeightMin = 1e-100;

LaneMix::Input DescribeMixInput(SourceSetup& setup, int number) {
  const v1::Source::Mix& mix = setup.source.mix();
  const v1::Source& source = mix.inputs(number).pipeline().source();
  const Plan& plan = setup.plan->inputs[number];
  const auto lanes = static_cast<uint32_t>(setup.plan->length);
  LaneMix::Input input{std::move(setup.inputs[number]), InputKey(mix, number), source.length()};
  if (setup.plan->mix.is_even) {
    std::ranges::fill(input.shares, 1 / static_cast<double>(input.shares.size()));
  }
  input.label = InputLabel(mix, number) + " of mix";
  input.first_lane = input.key % lanes;
  input.is_everywhere = input.shares.size() == lanes && std::ranges::min(input.shares) > 0;
  input.never_ends = NeverEnds(plan, source);
  input.rotates = plan.split_length > 0 &&
                  std::ranges::any_of(plan.lane_stages, &PlannedStage::Is<effect::Repeat>);
  input.is_counted =
      !mix.has_by() && !(plan.course && plan.course->has_phases()) &&
      (plan.split_length > 0 || !source.split_lengths().empty()) &&
      std::ranges::all_of(plan.lane_stages, &PlannedStage::Is<effect::OneToOne, effect::Shuffle>);
  // Rows or batches that are read again may have another size, and so cannot be counted off.
  input.reads_ahead =
      std::ranges::none_of(plan.lane_stages, &PlannedStage::Is<effect::Join, effect::Batch>);
  return input;
}

void SetMixWeights(const MixSchedule& schedule, LaneMix& mix) {
  for (size_t phase = 0; phase < schedule.phases(); ++phase) {
    mix.starts.push_back(static_cast<double>(schedule.start(phase)));
    const std::span<const double> weights = schedule.weights(phase);
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (size_t i = 0; i < weights.size(); ++i) {
      LaneMix::Input& input = mix.inputs[i];
      input.is_lasting = weights[i] > 0;
      input.is_drawn |= input.is_lasting;
      input.weights.push_back(input.is_lasting ? std::max(kMixWeightMin, weights[i] / sum) : 0);
    }
  }
}

LaneMix::EarlierWeights EarlierWeightsOf(const v1::Source::Mix& message) {
  LaneMix mix{.inputs = std::vector<LaneMix::Input>(message.inputs_size())};
  SetMixWeights(MixSchedule(message), mix);
  LaneMix::EarlierWeights earlier{.starts = std::move(mix.starts)};
  for (int i = 0; i < message.inputs_size(); ++i) {
    earlier.weights[InputKey(message, i)] = std::move(mix.inputs[i].weights);
  }
  return earlier;
}

void ChooseMarkedInputs(LaneMix& mix) {
  const auto lane_of = [&](const LaneMix::Input& input, size_t part) {
    return (input.first_lane + part) % mix.lanes;
  };
  std::vector<bool> lasts(mix.lanes);
  for (const LaneMix::Input& input : mix.inputs) {
    for (size_t part = 0; part < input.shares.size(); ++part) {
      if (input.is_lasting && input.shares[part] > 0) lasts[lane_of(input, part)] = true;
    }
  }
  for (LaneMix::Input& input : mix.inputs) {
    input.is_marked_elsewhere = mix.rules.marks_ends && input.is_drawn;
    for (size_t part = 0; part < input.shares.size(); ++part) {
      input.is_marked_elsewhere &= lasts[lane_of(input, part)] || input.shares[part] <= 0;
    }
  }
}

class LaneMixSource final : public Splits, public Describer {
 public:
  explicit LaneMixSource(SourceSetup& setup) {
    const v1::Source::Mix& message = setup.source.mix();
    mix_.lanes = setup.plan->length;
    mix_.rules = setup.plan->mix;
    mix_.stops_at_first = message.stops_at_first();
    mix_.has_by = message.has_by();
    mix_.by = FieldOf(message.by());
    mix_.describer = this;
    for (int i = 0; i < message.inputs_size(); ++i) {
      mix_.inputs.push_back(DescribeMixInput(setup, i));
    }
    SetMixWeights(MixSchedule(message), mix_);
    ChooseMarkedInputs(mix_);
    if (const auto& course = setup.plan->course) {
      for (const v1::Phase& phase : course->part.phases()) {
        mix_.earlier[phase.id()] = EarlierWeightsOf(phase.mix());
        mix_.start_time = phase.time() > 0 && std::isfinite(phase.time()) ? phase.time() : 0;
      }
    }
    uint64_t streams = 0;
    for (const LaneMix::Input& input : mix_.inputs) {
      mix_.has_partial_input |= input.is_drawn && !input.is_everywhere;
      streams += input.shares.size();
    }
    mix_.chunk_bytes = std::min(kMixChunkBytesMax, kMixAheadBytes / streams);
  }

  CursorPtr Open(uint64_t split, uint64_t pass) const override {
    return OpenLaneMix(mix_, split, pass);
  }

  std::string DescribeOrigin(const Origin& origin) const override {
    const uint64_t input = origin.input % mix_.inputs.size();
    Origin inner = origin;
    inner.input /= mix_.inputs.size();
    return absl::StrCat(mix_.inputs[input].describer->DescribeOrigin(inner), " in ",
                        mix_.inputs[input].label);
  }

  StatusOr<Provenance> FindInSource(const Origin& origin, const Context& context) const override {
    return FindInInput(mix_.inputs, origin, context);
  }

  // Each lane's part of the mix, over all phases alike.
  std::vector<double> Rates() const {
    std::vector<double> rates(mix_.lanes);
    for (const LaneMix::Input& input : mix_.inputs) {
      const double weight = std::accumulate(input.weights.begin(), input.weights.end(), 0.0);
      for (size_t part = 0; part < input.shares.size(); ++part) {
        rates[(input.first_lane + part) % mix_.lanes] += weight * input.shares[part];
      }
    }
    return rates;
  }

 private:
  LaneMix mix_;
};

}  // namespace

Source BuildLaneMix(SourceSetup& setup) {
  auto source = std::make_shared<LaneMixSource>(setup);
  return {.describer = source, .splits = source, .split_sizes = source->Rates()};
}

}  // namespace headrace
