#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "headrace/service/worker/compute_lane_handler.h"
#include "headrace/service/worker/fetch_handler.h"
#include "headrace/service/worker/job_constants.h"
#include "headrace/service/worker/job_process.h"
#include "headrace/service/worker/lane_handler.h"

namespace headrace::service {

// One job on a worker. It gets the job and its constants from the readers, and then runs it in this
// process or in a JobProcess. Used on the event loop.
class ServedJob : public std::enable_shared_from_this<ServedJob> {
 public:
  using CloseReader = std::function<void(LinkId, const Status&)>;

  // Borrows `worker` and `draining`. `close_reader` closes a reader's link and calls RemoveReader.
  ServedJob(WorkerContext& worker, std::string id, const bool& draining, CloseReader close_reader)
      : worker_(worker),
        id_(std::move(id)),
        draining_(draining),
        close_reader_(std::move(close_reader)) {}
  ServedJob(const ServedJob&) = delete;
  ~ServedJob();

  void AddReader(LinkId link);
  void RemoveReader(LinkId link);
  Status Handle(LinkId link, const v1::Open& reader, Packet packet);
  void OnTick(TimePoint now);
  void SendState(LinkId link) const;

  const std::set<LinkId>& readers() const { return readers_; }
  bool is_ready() const { return state_.state() == v1::JobState::READY; }
  bool keeps_batches() const { return is_ready() && shares_; }
  bool has_process() const { return process_.has_value(); }
  // Its JobContext::number. Zero unless the job runs in this process.
  uint64_t number() const { return handlers_ ? handlers_->context.number : 0; }

 private:
  static constexpr size_t kProbeBudgetBytes = 16 << 20;
  static constexpr size_t kProvenanceCacheBytes = 64 << 20;

  struct Handlers {
    explicit Handlers(JobContext context_in)
        : context(std::move(context_in)), fetches(context), lanes(context), computes(context) {}

    void Withdraw(LinkId link) {
      fetches.Withdraw(link);
      lanes.Withdraw(link);
      computes.Withdraw(link);
    }

    JobContext context;
    FetchHandler fetches;
    LaneHandler lanes;
    ComputeLaneHandler computes;
  };

  // Call it once the job is ready in this process.
  Handlers& HandlersFor(v1::Open::Contents contents);
  Status Receive(Packet load);
  void Fetch();
  void StartProcess(Packet load);
  void StartHere(Packet load);
  void OnLoaded(v1::JobState state);
  Status Serve(LinkId link, const v1::Open& reader, v1::Header header);

  WorkerContext& worker_;
  const std::string id_;
  const bool& draining_;
  const CloseReader close_reader_;
  std::set<LinkId> readers_;
  v1::JobState state_;
  bool is_received_ = false;
  bool shares_ = false;

  // These two are set until all constants have arrived.
  Packet load_;
  std::optional<ConstantDownload> download_;
  std::vector<SharedConstant::Ptr> constants_;

  std::optional<Handlers> handlers_;
  // These three are for probes (Reader::StartProbe), which have lanes and memory of their own. To
  // find one rank's batch, lanes compute the whole step, so that is kept for the other ranks.
  MemoryBudget probe_budget_{.limit = kProbeBudgetBytes};
  BatchCache provenance_{kProvenanceCacheBytes};
  std::map<Contents, Handlers> other_handlers_;
  std::optional<JobProcess> process_;
  std::map<LinkId, LinkId> relays_;  // From a reader's link to its link to the process.
};

}  // namespace headrace::service
