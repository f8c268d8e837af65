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
  input.skip = position.Next();
  input.reach_pass = position.Next();
  input.reach_count = position.Next();
  const uint64_t length = position.Next();
  const std::span<const uint64_t> inner = position.Take(length);
  if (inner.size() != length || !IsTime(input.ended_at.value_or(0)) || input.chunk > kMixChunkMax) {
    return NoMixPosition();
  }
  input.inner.assign(inner.begin(), inner.end());
  return input;
}

StatusOr<MixPosition::Replay> ReadMixReplay(PositionReader& position) {
  MixPosition::Replay replay{position.Next(), position.Next(), AsTime(position.Next())};
  const uint64_t count = position.Next();
  if (!IsTime(replay.next_time) || count > kSourceInputsMax) return NoMixPosition();
  for (uint64_t i = 0; i < count; ++i) {
    replay.inputs.push_back({position.Next(), AsTime(position.Next()), position.Next()});
    if (!(replay.inputs.back().share > 0 && replay.inputs.back().share <= 1))
      return NoMixPosition();
  }
  return replay;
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
  mix.pass = position.Next();
  mix.given = position.Next();
  const uint64_t replays = position.Next();
  const uint64_t count = position.Next();
  if (!IsTime(mix.time) || !IsTime(mix.origin) || !IsTime(mix.waits_since) ||
      state > static_cast<uint64_t>(State::kEnded) || std::max(count, replays) > kSourceInputsMax) {
    return NoMixPosition();
  }
  mix.state = static_cast<State>(state);
  for (uint64_t i = 0; i < count; ++i) {
    HR_ASSIGN_OR_RETURN(mix.inputs.emplace_back(), ReadMixInput(position));
  }
  for (uint64_t i = 0; i < replays; ++i) {
    HR_ASSIGN_OR_RETURN(mix.replays.emplace_back(), ReadMixReplay(position));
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
                   AsWord(waits_since), since_end, pass, given, replays.size(), inputs.size()});
  for (const Input& input : inputs) {
    position.insert(position.end(),
                    {input.key, input.samples, input.units, input.pass, input.counted,
                     input.ended_at ? AsWord(*input.ended_at) + 1 : 0, input.chunk,
                     input.used ? *input.used + 1 : 0, input.digest, input.before_pass, input.skip,
                     input.reach_pass, input.reach_count, input.inner.size()});
    position.insert(position.end(), input.inner.begin(), input.inner.end());
  }
  for (const Replay& replay : replays) {
    position.insert(position.end(),
                    {replay.phase, replay.omitted, AsWord(replay.next_time), replay.inputs.size()});
    for (const auto& [key, share, until] : replay.inputs) {
      position.insert(position.end(), {key, AsWord(share), until});
    }
  }
  position.push_back(position.size() - before + 1);
}

}  // namespace headrace
