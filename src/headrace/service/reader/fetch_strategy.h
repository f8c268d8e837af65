// The part of a reader's Schedule that depends on the plan: indexed, lanes or on demand.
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

// The samples of a supplied source that have no PendingBatch yet.
struct SuppliedQueue {
  uint64_t epoch = 0;
  std::deque<Supplied> samples;
};

// The state that a Schedule shares with its strategy, which borrows it.
struct ReadContext {
  Plan plan;
  v1::Division division;
  uint64_t job_seed = 0;
  bool shared_batches = false;  // Workers keep batches for other readers.
  ReadOptions options;
  uint64_t seed = 0;  // Different for each reader.
  Workers workers;
  StragglerDetector stragglers;
  std::optional<SuppliedQueue> supplied;       // Set for a supplied source.
  std::optional<Consumer> consumer;            // Set if the reader is a consumer.
  bool has_peers = options.peers.has_value();  // Or still expects some.
};

struct FetchLimits {
  size_t room = 0;                // How many more pending batches the reader can hold.
  size_t chunk = 1;               // How many steps are asked for at once.
  size_t batch_bytes = 0;         // The expected size. Zero until a batch has come.
  size_t batches_max = SIZE_MAX;  // How many fit its memory. It may hold more if they grew.
};

// Decides which batch each step of a rank gets, and which worker is asked for it.
class FetchStrategy {
 public:
  virtual ~FetchStrategy() = default;

  // How many pending batches give each worker one (Width), and keep all of them busy (Depth).
  virtual size_t Width() const = 0;
  virtual size_t Depth(size_t chunk) const = 0;
  // How many steps to ask for at once, if `chunk` batches are worth one request.
  virtual size_t StepsPerRequest(size_t chunk) const { return chunk; }

  // All requests have been withdrawn, and reading begins at `start`.
  virtual void Restart(const v1::Bookmark& start) = 0;
  // The batch of an epoch's next step, or none while that is unknown. Steps are resolved in order,
  // and count from where the reading of their epoch began.
  virtual std::optional<PendingBatch> Resolve(uint64_t epoch, uint64_t step) = 0;
  // Requests the awaited batches that have no worker yet, as far as workers have room.
  virtual void Request(BatchQueue& queue, const FetchLimits& limits, Requests& requests) = 0;

  // OnTaken is called for each batch that is handed out. For an ordered job, Save then fills in the
  // position after those batches, which is `steps` steps into the reading of the bookmark's epoch.
  virtual void OnTaken(PendingBatch& /*pending*/) {}
  virtual void Save(uint64_t /*steps*/, v1::Bookmark& /*bookmark*/) const {}
  // For a consumer: the lanes that still have batches to hand out.
  virtual std::vector<LaneKey> Unfinished() const { return {}; }

  // What the next step of `epoch` waits for, and from whom. `pending` is null if it is unresolved.
  struct Wait {
    std::string what;
    WorkerId worker = WorkerId::kNone;
    int crashes = 0;
  };
  virtual Wait Waiting(uint64_t epoch, const PendingBatch* pending) const = 0;
  // Whether a lane is followed at this worker.
  virtual bool Follows(WorkerId /*worker*/) const { return false; }

  // Gets every message from the workers and the dispatcher, and may ignore any.
  virtual Status OnMessage(WorkerId /*from*/, const v1::Header& /*header*/) { return {}; }
  // Called while pending batches still name the worker. Returns its lanes' top crash count.
  virtual int OnWorkerLost(const WorkerLoss& /*loss*/, BatchQueue& /*queue*/) { return 0; }
  virtual void OnTick() {}
};

std::unique_ptr<FetchStrategy> MakeIndexedStrategy(ReadContext& context);
std::unique_ptr<FetchStrategy> MakeLaneStrategy(ReadContext& context);
std::unique_ptr<FetchStrategy> MakeOnDemandStrategy(ReadContext& context);

}  // namespace headrace::service
