// A pipeline made ready to run.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "headrace/io/cache_options.h"
#include "headrace/pipeline/cursor.h"
#include "headrace/pipeline/plan.h"
#include "headrace/pipeline/source.h"

namespace headrace {

// One lane of one epoch, under way. It must not outlive its program. Not thread-safe.
class Lane {
 public:
  Lane(CursorPtr cursor, uint64_t digest, Skips skips, const Describer& describer,
       std::unique_ptr<JoinLog> joins, bool has_reach)
      : joins_(std::move(joins)),
        cursor_(std::move(cursor)),
        digest_(digest),
        skips_(std::move(skips)),
        describer_(describer),
        has_reach_(has_reach) {}

  // Empty at the end. After an error the lane may only be destroyed.
  StatusOr<std::optional<Output>> Next(const Context& context);
  // Includes a digest of all samples so far, so two runs that differ have different positions.
  Position Save() const;
  // The counts so far, and the errors since the last call.
  Skips TakeSkips() { return {skips_.counts, std::exchange(skips_.errors, {})}; }

 private:
  std::unique_ptr<JoinLog> joins_;  // Null unless it was opened for Contents::kProvenance.
  CursorPtr cursor_;
  uint64_t digest_;
  Skips skips_;
  const Describer& describer_;
  bool has_reach_;
};

// Thread-safe if it has no host functions; otherwise it belongs to the host's thread.
class Program {
 public:
  static StatusOr<std::unique_ptr<const Program>> Build(const v1::Pipeline& pipeline,
                                                        const v1::Division& division,
                                                        std::span<const Element> constants,
                                                        const Functions& functions,
                                                        const Importer* importer = nullptr,
                                                        const CacheOptions& cache = {});

  const Plan& plan() const { return plan_; }
  // From the source on. See stage_times.h.
  const std::vector<std::string>& stage_names() const { return stage_names_; }

  // An output of an indexed plan, by its number in the epoch. If skip_errors has dropped all of its
  // samples, the result is the last one's error or, if the context wants a stand-in, some other
  // output with no valid rows.
  StatusOr<Output> Compute(uint64_t index, const Context& context) const;
  // A lane of any other plan. On demand, the context has its splits, and `lane` says which copy of
  // the dataset they are of.
  StatusOr<std::unique_ptr<Lane>> OpenLane(uint32_t lane, const Position& position,
                                           const Context& context) const;

 private:
  StatusOr<Samples> FindStandIn(uint64_t index, Context context) const;

  Plan plan_;
  bool has_reach_ = false;     // Whether its lanes' positions have a Reach.
  bool has_one_pass_ = false;  // See SkipsReshuffled.
  std::vector<std::string> stage_names_;
  std::shared_ptr<const Describer> describer_;  // Stages borrow it, so it is declared before them.
  IndexedPtr indexed_;
  CursorFactory open_;
};

}  // namespace headrace
