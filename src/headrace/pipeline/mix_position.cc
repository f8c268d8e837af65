#include "headrace/pipeline/mix_position.h"

#include <bit>
#include <cmath>

#include "headrace/pipeline/mix_schedule.h"

namespace headrace {
namespace {

Status NoMixPosition() { return InvalidArgument("the position does not fit the pipeline's mix"); }

bool IsTime(double time) { return std::isfinite(time) && !std::signbit(time); }
double AsTime(uint64_t word) { return std::bit_cast<double>(word); }
uint64_t AsWord(double time) { return std::bit_cast<uint64_t>(time); }

// What is optional is stored plus one, or as zero.
StatusOr<MixPosition::Input> ReadMixInput(PositionReader& position) {
  MixPosition::Input input{position.Next(), position.Next(), position.Next(), position.Next(),
                           position.Next()};
  if (const uint64_t word = position.Next()) input.ended_at = AsTime(word - 1);
  input.chunk = position.Next();
  if (const uint64_t word = position.Next()) input.used = word - 1;
  input.digest = position.Next();
  input.before_pass = position.Next();
  const uint64_t length = position.Next();
  const std::span<const uint64_t> inner = position.Take(length);
  if (inner.size() != length || !IsTime(input.ended_at.value_or(0)) || input.chunk > kMixChunkMax) {
    return NoMixPosition();
  }
  input.inner.assign(inner.begin(), inner.end());
  return input;
}

}  // namespace

std::optional<double> MixPosition::Input::SamplesOfPass() const {
  if (ended_at) return static_cast<double>(samples) / (static_cast<double>(pass) + 1);
  if (pass == 0) return std::nullopt;
  return static_cast<double>(before_pass) / static_cast<double>(pass);
}

StatusOr<MixPosition> MixPosition::Read(PositionReader& position) {
  MixPosition mix{position.Next(), AsTime(position.Next()), AsTime(position.Next())};
  const uint64_t state = position.Next();
  mix.waits_since = AsTime(position.Next());
  mix.since_end = position.Next();
  const uint64_t count = position.Next();
  if (!IsTime(mix.time) || !IsTime(mix.origin) || !IsTime(mix.waits_since) ||
      state > static_cast<uint64_t>(State::kEnded) || count > kSourceInputsMax) {
    return NoMixPosition();
  }
  mix.state = static_cast<State>(state);
  for (uint64_t i = 0; i < count; ++i) {
    HR_ASSIGN_OR_RETURN(mix.inputs.emplace_back(), ReadMixInput(position));
  }
  position.Next();
  return mix;
}

StatusOr<MixPosition> MixPosition::FromLane(std::span<const uint64_t> position) {
  const uint64_t length = position.empty() ? 0 : position.back();
  if (length > position.size()) return NoMixPosition();
  PositionReader words(position.last(length));
  return Read(words);
}

void MixPosition::AppendTo(Position& position) const {
  const size_t before = position.size();
  position.insert(position.end(),
                  {course, AsWord(time), AsWord(origin), static_cast<uint64_t>(state),
                   AsWord(waits_since), since_end, inputs.size()});
  for (const Input& input : inputs) {
    position.insert(
        position.end(),
        {input.key, input.samples, input.units, input.pass, input.counted,
         input.ended_at ? AsWord(*input.ended_at) + 1 : 0, input.chunk,
         input.used ? *input.used + 1 : 0, input.digest, input.before_pass, input.inner.size()});
    position.insert(position.end(), input.inner.begin(), input.inner.end());
  }
  position.push_back(position.size() - before + 1);
}

}  // namespace headrace
