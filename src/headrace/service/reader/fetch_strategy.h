// The part of a reader's schedule that depends on how the pipeline is divided.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "headrace/pipeline/plan.h"
#include "headrace/service/reader/batch_queue.h"
#include "headrace/service/reader/consumer.h"
#include "headrace/service/reader/options.h"
#include "headrace/service/reader/straggler_detector.h"

namespace headrace::service {

// The samples of a supplied source that have no slot yet.
struct SuppliedQueue {
  uint64_t epoch = 0;
  std::deque<Supplied> samples;
};

// What a feed is made with. It borrows this.
struct ReadContext {
  Plan plan;
  v1::Division division;
  uint64_t job_seed = 0;
  bool shared_batches = false;  // Workers keep batches for other readers.
  ReadOptions options;
  uint64_t seed = 0;  // Different for each reader.
  Workers workers;
  StragglerDetector stragglers;
  std::optional<SuppliedQueue> supplied;  // If the source is of that kind.
  std::optional<Consumer> consumer;       // If it is one.
};

struct FetchLimits {
  size_t room = 0;         // How many more slots the reader would hold.
  size_t chunk = 1;        // How many batches are worth one request.
  size_t batch_bytes = 0;  // What it reckons with. Zero until a batch has come.
  size_t batches_max =
      SIZE_MAX;  // That it has memory for. It may hold more, if batches have grown.
};

class FetchStrategy {
 public:
  virtual ~FetchStrategy() = default;

  // How many slots give each worker one thing to do, and how many keep all of them busy.
  virtual size_t Width() const = 0;
  virtual size_t Depth(size_t chunk) const = 0;

  // All requests have been withdrawn, and reading begins at `start`.
  virtual void Restart(const v1::Bookmark& start) = 0;
  // The slot of an epoch's next step, or none while that is not known. Steps are asked for in
  // order, and count from where the reading of their epoch began.
  virtual std::optional<PendingBatch> Resolve(uint64_t epoch, uint64_t step) = 0;
  // Asks for the awaited slots that have no worker, as far as workers can take them.
  virtual void Request(BatchQueue& queue, const FetchLimits& limits, Requests& requests) = 0;

  // OnTaken is called for each slot. For an ordered job, Mark then fills in the place after them,
  // `steps` steps into the reading of the bookmark's epoch.
  virtual void OnTaken(PendingBatch& /*pending*/) {}
  virtual void Save(uint64_t /*steps*/, v1::Bookmark& /*bookmark*/) const {}
  // For consumers: the lanes of which something is yet to be handed out.
  virtual std::vector<LaneKey> Unfinished() const { return {}; }

  // What the next step of `epoch` waits for, and on whom: `slot` is null if it is not resolved.
  struct Wait {
    std::string what;
    WorkerId worker = WorkerId::kNone;
    int crashes = 0;
  };
  virtual Wait Waiting(uint64_t epoch, const PendingBatch* pending) const = 0;
  // Whether it follows a lane there.
  virtual bool Follows(WorkerId /*worker*/) const { return false; }

  // Any message from a worker or the dispatcher. It ignores those that do not concern it.
  virtual Status OnMessage(WorkerId /*from*/, const v1::Header& /*header*/) { return {}; }
  // Called while the slots still name the worker. Returns the most crashes that a lane there has
  // had.
  virtual int OnWorkerLost(const WorkerLoss& /*loss*/, BatchQueue& /*queue*/) { return 0; }
  virtual void OnTick() {}
};

std::unique_ptr<FetchStrategy> MakeIndexedStrategy(ReadContext& context);
std::unique_ptr<FetchStrategy> MakeLaneStrategy(ReadContext& context);
std::unique_ptr<FetchStrategy> MakeOnDemandStrategy(ReadContext& context);

}  // namespace headrace::service
