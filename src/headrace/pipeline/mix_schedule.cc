#include "headrace/pipeline/mix_schedule.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace headrace {
namespace {

constexpr size_t kInputNameBytesMax = 1024;
// Of all inputs in all phases.
constexpr int64_t kScheduledWeightsMax = 1 << 20;

Status CheckInputNames(const v1::Source::Mix& mix) {
  std::set<std::string> names;
  for (int i = 0; i < mix.inputs_size(); ++i) {
    if (mix.inputs(i).name().size() > kInputNameBytesMax) {
      return InvalidArgument("mix: the name of input ", i, " has more than ", kInputNameBytesMax,
                             " bytes");
    }
    if (!names.insert(InputName(mix, i)).second) {
      return InvalidArgument("mix: ", InputLabel(mix, i), " is given twice");
    }
  }
  return {};
}

Status CheckWeightChanges(const v1::Source::Mix& mix) {
  if (int64_t{mix.inputs_size()} * (mix.changes_at_size() + 1) > kScheduledWeightsMax) {
    return InvalidArgument("mix: a schedule may have at most ", kScheduledWeightsMax,
                           " weights in all");
  }
  uint64_t before = 0;
  for (const uint64_t count : mix.changes_at()) {
    if (count <= before) {
      return InvalidArgument("mix: the schedule is out of order: ", count, " comes after ", before);
    }
    HR_RETURN_IF_ERROR(CheckRange("mix: a count of the schedule", count, 1, kLengthMax));
    before = count;
  }
  for (int i = 0; i < mix.inputs_size(); ++i) {
    if (mix.inputs(i).later_weights_size() != mix.changes_at_size()) {
      return InvalidArgument("mix: ", InputLabel(mix, i), " needs a weight for each change");
    }
  }
  return {};
}

Status CheckWeights(const v1::Source::Mix& mix, std::span<const double> weights,
                    const std::string& when) {
  double sum = 0;
  for (int i = 0; i < mix.inputs_size(); ++i) {
    if (weights[i] < 0 || !std::isfinite(weights[i])) {
      return InvalidArgument("mix: the weight of ", InputLabel(mix, i), when,
                             " must be finite and not negative, but is ", weights[i]);
    }
    sum += weights[i];
  }
  if (sum == 0) return InvalidArgument("mix: the weights", when, " are all zero");
  if (!std::isfinite(sum)) return InvalidArgument("mix: the weights", when, " are too large");
  return {};
}

}  // namespace

Status CheckMix(const v1::Source& source) {
  const v1::Source::Mix& mix = source.mix();
  if (mix.inputs().empty() || mix.inputs_size() > kSourceInputsMax) {
    return InvalidArgument("mix takes from 1 to ", kSourceInputsMax, " datasets");
  }
  HR_RETURN_IF_ERROR(CheckInputNames(mix));
  HR_RETURN_IF_ERROR(CheckWeightChanges(mix));
  const MixSchedule schedule(mix);
  for (size_t phase = 0; phase < schedule.phases(); ++phase) {
    const std::string when =
        schedule.phases() > 1 ? absl::StrCat(" at ", schedule.start(phase)) : "";
    HR_RETURN_IF_ERROR(CheckWeights(mix, schedule.weights(phase), when));
  }
  return {};
}

MixSchedule::MixSchedule(const v1::Source::Mix& mix)
    : starts_{0}, weights_(mix.changes_at_size() + 1) {
  starts_.insert(starts_.end(), mix.changes_at().begin(), mix.changes_at().end());
  for (const auto& input : mix.inputs()) {
    weights_[0].push_back(input.weight());
    for (int i = 0; i < mix.changes_at_size(); ++i) {
      weights_[i + 1].push_back(input.later_weights(i));
    }
  }
}

size_t MixSchedule::PhaseAt(uint64_t count) const {
  return std::ranges::upper_bound(starts_, count) - starts_.begin() - 1;
}

bool MixSchedule::IsDrawn(size_t input, size_t phase) const {
  return std::ranges::any_of(std::span(weights_).subspan(phase),
                             [&](const auto& weights) { return weights[input] > 0; });
}

std::string InputName(const v1::Source::Mix& mix, int input) {
  const std::string& name = mix.inputs(input).name();
  return name.empty() ? absl::StrCat(input) : name;
}

std::string InputLabel(const v1::Source::Mix& mix, int input) {
  const std::string name = InputName(mix, input);
  const char* quote = name.find_first_not_of("0123456789") == std::string::npos ? "" : "'";
  return absl::StrCat("input ", quote, name, quote);
}

uint64_t InputKey(const v1::Source::Mix& mix, int input) {
  const std::string name = InputName(mix, input);
  // Plan version 1 keys an input by its number, and split() must go on picking the same samples.
  uint64_t key = 0;
  if (absl::SimpleAtoi(name, &key) && absl::StrCat(key) == name) return key;
  key = 0;
  for (const unsigned char byte : name) key = MixKey(key, byte);
  return key;
}

}  // namespace headrace
