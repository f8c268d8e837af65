#pragma once

#include <array>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "headrace/service/packet.h"

namespace headrace::service {

// The workers that have joined a dispatcher.
class WorkerPool {
 public:
  struct Worker {
    v1::WorkerInfo info;
    LinkId link = LinkId::kNone;
    size_t lanes = 0;  // Its leased lanes, over all jobs.
  };

  // Which workers suit a reader, or all readers of a job.
  struct Filter {
    v1::Attach::Target target = v1::Attach::ANY;  // See ResolveTarget.
    const std::string* host_id = nullptr;         // Null if the readers are on several hosts.
    bool needs_python = false;
    const std::set<WorkerId>* excluded = nullptr;
  };

  // `on_leaving` is called just before a worker is removed.
  void SetOnLeaving(std::function<void(WorkerId)> on_leaving) {
    on_leaving_ = std::move(on_leaving);
  }

  void Add(const v1::WorkerInfo& info, LinkId link);
  void Remove(WorkerId id);
  Worker* Find(WorkerId id);
  size_t size() const { return workers_.size(); }

  // The suitable workers on the readers' host, and up to `others_max` on other hosts. Those are
  // taken from a ring of ids, beginning at `start`, so a change of the pool changes few of them.
  std::vector<WorkerId> Serving(const Filter& filter, uint64_t start, size_t others_max) const;
  // How many workers the filter's target rules out.
  size_t OutOfReach(const Filter& filter) const;

 private:
  const std::set<WorkerId>& OnHost(const Filter& filter) const;

  std::function<void(WorkerId)> on_leaving_;
  std::map<WorkerId, Worker> workers_;
  std::map<std::string, std::set<WorkerId>> by_host_;
  std::array<std::set<WorkerId>, v1::Attach::Target_ARRAYSIZE> for_other_hosts_;  // By target.
};

}  // namespace headrace::service
