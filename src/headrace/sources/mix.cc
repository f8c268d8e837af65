// mix: the samples of several inputs, in the proportions of their weights. It is indexed or runs in
// lanes. This file has the lanes of plan version 1: split n merges lane n of every input, and ends
// with its first input, or else with its last.
#include <algorithm>

#include "headrace/pipeline/mix_schedule.h"
#include "headrace/pipeline/registry.h"
#include "headrace/sources/indexed_mix.h"
#include "headrace/sources/lane_mix.h"

namespace headrace {
namespace {

constexpr uint64_t kMixStage = UINT64_MAX - 1;

struct MixInput : SourceSetup::Input {
  double weight = 1;
};

// Sample k of an input is due at a random time between k / weight and (k + 1) / weight. So the
// counts never stray from the proportions, and yet no pattern repeats that a later stage could lock
// on to.
class MixCursor final : public Cursor {
 public:
  MixCursor(const std::vector<MixInput>& inputs, bool stops_at_first, uint32_t part, uint64_t pass)
      : stops_at_first_(stops_at_first), key_(MixKey(pass, part)) {
    for (const MixInput& input : inputs) streams_.push_back({input.open(part, pass), input.weight});
  }

  Status Read(size_t count, Samples& out, const Context& context) override {
    const size_t goal = out.size() + count;
    while (out.size() < goal) {
      const std::vector<size_t> turns = Turns(goal - out.size(), context);
      if (turns.empty()) break;
      HR_RETURN_IF_ERROR(Take(turns, out, context));
    }
    return {};
  }

  void Save(Position& position) const override {
    for (const Stream& stream : streams_) {
      position.push_back(stream.cursor ? stream.taken : kEnded);
      if (stream.cursor) stream.cursor->Save(position);
    }
  }

  Status Restore(PositionReader& position, const Context& context) override {
    for (size_t i = 0; i < streams_.size(); ++i) {
      Stream& stream = streams_[i];
      stream.taken = position.Next();
      if (stream.taken == kEnded) stream.cursor = nullptr;
      if (stream.cursor) HR_RETURN_IF_ERROR(stream.cursor->Restore(position, Inner(i, context)));
    }
    return {};
  }

 private:
  static constexpr uint64_t kEnded = UINT64_MAX;

  struct Stream {
    CursorPtr cursor;  // Null once it has ended.
    double weight = 1;
    uint64_t taken = 0;
  };

  // Inputs with equal stages must not draw equal numbers.
  static Context Inner(size_t input, Context context) {
    context.seed = MixKey(context.seed, input);
    return context;
  }

  // The inputs of the next `count` samples, supposing that none ends.
  std::vector<size_t> Turns(size_t count, const Context& context) const {
    const uint64_t key = context.Key(key_, kMixStage);
    struct Due {
      double time;
      size_t input;
      uint64_t number;
    };
    const auto due = [&](size_t input, uint64_t number) {
      const double share =
          static_cast<double>(number) + Random(MixKey(key, input, number)).Uniform();
      return Due{share / streams_[input].weight, input, number};
    };
    std::vector<Due> next;
    for (size_t i = 0; i < streams_.size(); ++i) {
      if (streams_[i].cursor) next.push_back(due(i, streams_[i].taken));
    }
    std::vector<size_t> turns;
    while (turns.size() < count && !next.empty()) {
      Due& first = *std::ranges::min_element(next, {}, &Due::time);
      turns.push_back(first.input);
      first = due(first.input, first.number + 1);
    }
    return turns;
  }

  // Each input is asked once for all its turns, so that its native stages run in parallel.
  Status Take(const std::vector<size_t>& turns, Samples& out, const Context& context) {
    std::vector<Samples> read(streams_.size());
    for (size_t i = 0; i < streams_.size(); ++i) {
      const auto count = static_cast<size_t>(std::ranges::count(turns, i));
      if (count > 0)
        HR_RETURN_IF_ERROR(streams_[i].cursor->Read(count, read[i], Inner(i, context)));
      std::ranges::reverse(read[i]);
    }
    for (const size_t input : turns) {
      if (read[input].empty()) {
        streams_[input].cursor = nullptr;
        if (!stops_at_first_) continue;
        for (Stream& stream : streams_) stream.cursor = nullptr;
        break;
      }
      Sample& sample = out.emplace_back(std::move(read[input].back()));
      read[input].pop_back();
      MarkInput(sample, input, streams_.size());
      ++streams_[input].taken;
    }
    return {};
  }

  bool stops_at_first_;
  uint64_t key_;
  std::vector<Stream> streams_;
};

class MixSource final : public Splits, public Describer {
 public:
  MixSource(std::vector<MixInput> inputs, bool stops_at_first)
      : inputs_(std::move(inputs)), stops_at_first_(stops_at_first) {}

  CursorPtr Open(uint64_t split, uint64_t pass) const override {
    return std::make_unique<MixCursor>(inputs_, stops_at_first_, split, pass);
  }

  std::string DescribeOrigin(const Origin& origin) const override {
    return DescribeInInput(inputs_, origin, "mix");
  }
  StatusOr<Provenance> FindInSource(const Origin& origin, const Context& context) const override {
    return FindInInput(inputs_, origin, context);
  }

 private:
  std::vector<MixInput> inputs_;
  bool stops_at_first_;
};

StatusOr<Source> BuildMix(SourceSetup& setup) {
  if (setup.mix_order) return BuildIndexedMix(setup);
  if (!setup.plan->is_v1) return BuildLaneMix(setup);
  std::vector<MixInput> inputs;
  for (int i = 0; i < setup.source.mix().inputs_size(); ++i) {
    const double weight = setup.source.mix().inputs(i).weight();
    if (weight > 0) inputs.push_back({std::move(setup.inputs[i]), weight});
  }
  auto source = std::make_shared<MixSource>(std::move(inputs), setup.source.mix().stops_at_first());
  return Source{.describer = source, .splits = source};
}

const bool kMixRegistered = RegisterSource(v1::Source::kMix, {
                                                                 .name = "mix",
                                                                 .access = Access::kInputs,
                                                                 .has_files = true,
                                                                 .identify = nullptr,
                                                                 .build = BuildMix,
                                                                 .check = CheckMix,
                                                             });

}  // namespace
}  // namespace headrace
