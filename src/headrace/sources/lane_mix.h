// A mix that runs in lanes, from plan version 2 on. pipeline/mix_plan.h has the idea.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "headrace/pipeline/plan.h"

namespace headrace {

// What all lanes of one mix go by.
struct LaneMix {
  struct Input : SourceSetup::Input {
    uint64_t key = 0;             // See InputKey.
    uint64_t splits = 0;          // Or samples, if it has random access.
    std::vector<double> weights;  // Its part of the mix in each phase.
    uint32_t first_lane = 0;      // Its own lanes are the mix's from this one on, going round.
    bool is_drawn = false;        // It has a weight in some phase,
    bool is_lasting = false;      // or in the last.
    bool is_everywhere = false;   // Every lane has a share.
    bool never_ends = false;
    bool rotates = false;      // Each lane gets every share in turn, as the passes go by.
    bool is_counted = false;   // The shares are exact.
    bool reads_ahead = false;  // With `by`: several samples at a time.
    // Whether the lanes without a share mark it as exhausted. They may not if a lane that has one
    // could end before that share does.
    bool is_marked_elsewhere = false;
    std::string label;  // For example "input 'web' of mix".
  };

  // The schedule from before a change of course.
  struct EarlierWeights {
    std::vector<double> starts;
    std::map<uint64_t, std::vector<double>> weights;  // By the inputs' keys.
  };

  // Which of the input's lanes is part of `lane`, if any.
  std::optional<uint32_t> PartOf(const Input& input, uint32_t lane) const {
    const uint32_t part = (lane + lanes - input.first_lane) % lanes;
    if (part >= input.shares.size() || input.shares[part] <= 0) return std::nullopt;
    return part;
  }

  std::vector<Input> inputs;
  std::vector<double> starts;                  // Of the phases.
  std::map<uint64_t, EarlierWeights> earlier;  // By the ids of MixPosition::Replay.
  double start_time = 0;  // Of a lane that has given nothing before a change of course.
  uint32_t lanes = 1;
  Plan::Mix rules;
  bool stops_at_first = true;
  bool has_by = false;
  std::optional<Key> by;
  bool has_partial_input = false;  // One that is drawn, and not everywhere.
  uint64_t chunk_bytes = 1;        // With `by`: about how much a lane reads ahead in each input.
  const Describer* describer = nullptr;
};

// The source's split n is lane n.
Source BuildLaneMix(SourceSetup& setup);

// Borrows `mix`.
CursorPtr OpenLaneMix(const LaneMix& mix, uint32_t lane, uint64_t pass);

}  // namespace headrace
