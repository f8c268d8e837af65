#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "headrace/service/worker/download.h"
#include "headrace/service/worker/fetch_desk.h"
#include "headrace/service/worker/job_process.h"
#include "headrace/service/worker/lane_desk.h"
#include "headrace/service/worker/stretch_desk.h"

namespace headrace::service {

// One job on a worker. It gets the job and its constants from the readers, and then runs it here or
// in a process of its own. Used on the loop.
class ServedJob : public std::enable_shared_from_this<ServedJob> {
 public:
  using Dismiss = std::function<void(LinkId, const Status&)>;

  // Borrows `shop` and `draining`. `dismiss` closes a reader's link, and removes the reader.
  ServedJob(Workshop& shop, std::string id, const bool& draining, Dismiss dismiss)
      : shop_(shop), id_(std::move(id)), draining_(draining), dismiss_(std::move(dismiss)) {}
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
  // In the workshop. Zero unless it runs here.
  uint64_t number() const { return desks_ ? desks_->bench.number : 0; }

 private:
  struct Desks {
    explicit Desks(Bench bench_in)
        : bench(std::move(bench_in)), fetches(bench), lanes(bench), stretches(bench) {}

    Bench bench;
    FetchDesk fetches;
    LaneDesk lanes;
    StretchDesk stretches;
  };

  Status Receive(Packet load);
  void Fetch();
  void StartProcess(Packet load);
  void StartHere(Packet load);
  void OnLoaded(v1::JobState state);
  Status Serve(LinkId link, const v1::Open& reader, v1::Header header);

  Workshop& shop_;
  const std::string id_;
  const bool& draining_;
  const Dismiss dismiss_;
  std::set<LinkId> readers_;
  v1::JobState state_;
  bool is_received_ = false;
  bool shares_ = false;

  // These two until it has its constants.
  Packet load_;
  std::optional<Download> download_;
  std::vector<SharedConstant::Ptr> constants_;

  std::optional<Desks> desks_;
  std::optional<JobProcess> process_;
  std::map<LinkId, LinkId> relays_;  // For a reader's link, the one to the process.
};

}  // namespace headrace::service
