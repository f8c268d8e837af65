#include "headrace/pipeline/course_mix.h"

#include <algorithm>
#include <map>
#include <set>

#include "headrace/pipeline/mix_position.h"

namespace headrace {
namespace {

using CoursePart = v1::Course::Part;

template <typename Inputs>
auto* FindByKey(Inputs& inputs, uint64_t key) {
  const auto found =
      std::ranges::find_if(inputs, [&](const auto& each) { return each.key == key; });
  return found == inputs.end() ? nullptr : &*found;
}

class LaneMixChange {
 public:
  LaneMixChange(v1::Course& course, std::span<LanePosition> lanes, const Plan& plan,
                const v1::Source& source)
      : course_(course),
        root_(*course.mutable_root()),
        lanes_(lanes),
        plan_(plan),
        source_(source) {}

  Status Run() {
    HR_RETURN_IF_ERROR(CheckLanesCanChange(plan_, 0));
    if (root_.phases().empty()) return CourseMismatch();
    for (LanePosition& lane : lanes_) {
      HR_ASSIGN_OR_RETURN(mixes_.emplace_back(), MixPosition::FromLane(lane.cursors));
      if (mixes_.back().pass != lane.reach.pass) {
        return InvalidArgument(StrictHolderOf(plan_),
                               " holds samples of two passes of the mix; a later state will do");
      }
    }
    const double time = MiddleTime();
    for (size_t lane = 0; lane < lanes_.size(); ++lane) AddReplay(lane, time);
    Plan extracted = plan_;
    const CoursePart now = PlainCourse(extracted, source_).part;
    MoveSkips(now);
    HR_RETURN_IF_ERROR(ChangeInputs(now));
    ChangeWeights(now, time);
    for (size_t lane = 0; lane < lanes_.size(); ++lane) {
      Position& words = lanes_[lane].cursors;
      if (words.empty()) continue;
      words.resize(words.size() - words.back());
      mixes_[lane].AppendTo(words);
    }
    return {};
  }

 private:
  // Lanes that are behind, or have ended, count from here too, and so have nothing to catch up on.
  double MiddleTime() const {
    std::vector<double> times;
    times.reserve(mixes_.size());
    for (const MixPosition& mix : mixes_) times.push_back(mix.time);
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

  // What the lane has given beyond its position, it gives again under the weights that it had.
  void AddReplay(size_t lane, double time) {
    std::vector<MixPosition::Replay>& replays = mixes_[lane].replays;
    MixPosition::Replay replay{.phase = root_.phases().rbegin()->id(), .next_time = time};
    for (const Reach::Input& input : lanes_[lane].reach.inputs) {
      const MixPosition::Input* saved = FindByKey(mixes_[lane].inputs, input.key);
      uint64_t given = saved ? saved->samples + saved->skip : input.samples;
      for (const MixPosition::Replay& earlier : replays) {
        if (const auto* each = FindByKey(earlier.inputs, input.key)) given = each->until;
      }
      if (input.samples > given) replay.inputs.push_back({input.key, input.share, input.samples});
    }
    if (replays.empty() || !replay.inputs.empty()) replays.push_back(std::move(replay));
  }

  // A position has the counts of each input's skip_errors stages, and then those of the mix's own.
  void MoveSkips(const CoursePart& now) {
    for (LanePosition& lane : lanes_) {
      PositionReader old(lane.skips);
      std::map<uint64_t, std::span<const uint64_t>> by_key;
      for (const CoursePart& input : root_.inputs())
        by_key[input.key()] = old.Take(2 * input.skip_rules());
      std::vector<uint64_t> skips;
      for (const CoursePart& input : now.inputs()) {
        const size_t size = skips.size() + 2 * input.skip_rules();
        std::ranges::copy(by_key[input.key()], std::back_inserter(skips));
        skips.resize(size);
      }
      std::ranges::copy(old.Take(lane.skips.size()), std::back_inserter(skips));
      skips.resize(2 * now.skip_rules());
      lane.skips = std::move(skips);
    }
    root_.set_skip_rules(now.skip_rules());
  }

  Status ChangeInputs(const CoursePart& now) {
    std::map<uint64_t, CoursePart> known;
    std::set<uint64_t> present;
    for (CoursePart& input : *root_.mutable_dropped()) known[input.key()].Swap(&input);
    for (CoursePart& input : *root_.mutable_inputs()) {
      present.insert(input.key());
      known[input.key()].Swap(&input);
    }
    root_.clear_inputs();
    root_.clear_dropped();
    for (int i = 0; i < now.inputs_size(); ++i) {
      auto old = known.extract(now.inputs(i).key());
      CoursePart& input = *root_.add_inputs() = old ? old.mapped() : now.inputs(i);
      if (input.digest() == now.inputs(i).digest()) continue;
      HR_RETURN_IF_ERROR(WithContext(ChangeInput(input, i), InputLabel(source_.mix(), i)));
    }
    for (auto& [key, input] : known) {
      if (present.contains(key)) HR_RETURN_IF_ERROR(Drop(input));
      *root_.add_dropped() = std::move(input);
    }
    return {};
  }

  // For each of the input's own lanes.
  std::vector<LaneProgress> ProgressIn(const CoursePart& input) const {
    std::vector<LaneProgress> progress(std::min<size_t>(input.lanes(), lanes_.size()));
    for (size_t part = 0; part < progress.size(); ++part) {
      const size_t lane = (input.key() % lanes_.size() + part) % lanes_.size();
      const MixPosition::Input* saved = FindByKey(mixes_[lane].inputs, input.key());
      const Reach::Input* reach = FindByKey(lanes_[lane].reach.inputs, input.key());
      progress[part] = {.saved = {mixes_[lane].pass}, .pass = mixes_[lane].pass};
      if (saved && !saved->inner.empty()) progress[part].saved = PhasePlace::AtEndOf(saved->inner);
      if (reach)
        std::tie(progress[part].pass, progress[part].count) = std::pair(reach->pass, reach->count);
    }
    return progress;
  }

  Status ChangeInput(CoursePart& input, int number) {
    const Plan& plan = plan_.inputs[number];
    Plan extracted = plan;
    const PlannedCourse now =
        PlainCourse(extracted, source_.mix().inputs(number).pipeline().source());
    if (input.kind() == CoursePart::MIX || now.part.kind() == CoursePart::MIX) {
      return InvalidArgument("it is a mix that runs in lanes within another, and so cannot change");
    }
    HR_RETURN_IF_ERROR(CheckLanesCanChange(plan, CountRepeats(plan_)));
    std::vector<LaneProgress> progress = ProgressIn(input);
    // The mix reads ahead in each input, and counts off what it has used.
    const ChangedSource source{now, plan, CountRepeats(plan) + CountRepeats(plan_) > 0,
                               "the outer mix"};
    return ChangePhases(input, progress, &source);
  }

  // The input's positions stay in the lanes', with the number of samples that were given after
  // them.
  Status Drop(CoursePart& input) {
    const bool has_one_repeat = input.repeats() + CountRepeats(plan_) <= 1;
    if (input.kind() != CoursePart::MIX && has_one_repeat) {
      std::vector<LaneProgress> progress = ProgressIn(input);
      HR_RETURN_IF_ERROR(ChangePhases(input, progress, nullptr));
    }
    const auto is_dropped = [&](const auto& each) { return each.key == input.key(); };
    for (size_t lane = 0; lane < lanes_.size(); ++lane) {
      Reach& reach = lanes_[lane].reach;
      MixPosition::Input* saved = FindByKey(mixes_[lane].inputs, input.key());
      if (!saved) continue;
      uint64_t given = 0;  // Beyond the position.
      for (MixPosition::Replay& replay : mixes_[lane].replays) {
        const auto* owed = FindByKey(replay.inputs, input.key());
        if (!owed) continue;
        const uint64_t count =
            owed->until - std::min(owed->until, saved->samples + saved->skip + given);
        given += count;
        replay.omitted += count;
        std::erase_if(replay.inputs, is_dropped);
      }
      std::erase_if(reach.inputs, is_dropped);
      if (given == 0) continue;
      const std::string holder = StrictHolderOf(plan_);
      if (!holder.empty() || !reach.is_of_pack) {
        return DroppedWhileHeld(input.name(), holder.empty() ? "pack()" : holder);
      }
      if (reach.tokens > 0 && reach.last_input == input.key()) {
        NoteBegunDocument(reach, course_);
        --given;
      }
      saved->skip += given;
    }
    return {};
  }

  // The earlier weights stay for as long as a lane has to give samples again under them.
  void ChangeWeights(const CoursePart& now, double time) {
    std::set<uint64_t> needed;
    for (const MixPosition& mix : mixes_) {
      for (const MixPosition::Replay& replay : mix.replays) {
        if (!replay.inputs.empty()) needed.insert(replay.phase);
      }
    }
    v1::Phase next = now.phases(0);
    next.set_id(root_.phases().rbegin()->id() + 1);
    next.set_time(time);
    auto& phases = *root_.mutable_phases();
    const auto is_past = [&](const v1::Phase& phase) { return !needed.contains(phase.id()); };
    phases.erase(std::remove_if(phases.begin(), phases.end(), is_past), phases.end());
    *phases.Add() = std::move(next);
    root_.set_digest(now.digest());
  }

  v1::Course& course_;
  CoursePart& root_;
  std::span<LanePosition> lanes_;
  const Plan& plan_;
  const v1::Source& source_;
  std::vector<MixPosition> mixes_;  // For each lane.
};

}  // namespace

Status ChangeLaneMix(v1::Course& course, std::span<LanePosition> lanes, const Plan& plan,
                     const v1::Source& source) {
  return LaneMixChange(course, lanes, plan, source).Run();
}

}  // namespace headrace
