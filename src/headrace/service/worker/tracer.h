#pragma once

#include <condition_variable>
#include <mutex>
#include <set>
#include <vector>

#include "headrace/service/event_loop.h"
#include "headrace/service/worker/job_runner.h"

namespace headrace::service {

// Runs work that has killed workers a sample at a time. Each step waits until the readers know of
// it, so if this process dies too, they can say of what. Thread-safe.
class Tracer {
 public:
  // Borrows `board`. A reader that takes longer than `patience` to answer is told no more.
  Tracer(EventLoop& loop, Duration reader_timeout) : loop_(loop), reader_timeout_(reader_timeout) {}

  // Calls `work` with `task`, traced for `links` if there are any. `request` says whose work it is.
  void Run(std::vector<LinkId> links, v1::Trace request, Task task,
           const std::function<void(const Task&)>& work);
  void OnSeen(LinkId link, uint64_t serial);

 private:
  EventLoop& loop_;
  const Duration reader_timeout_;
  std::mutex one_at_a_time_;  // Held through traced work.
  std::mutex mutex_;          // Guards all below.
  std::condition_variable_any seen_;
  uint64_t serial_ = 0;
  std::set<LinkId> unseen_;
};

}  // namespace headrace::service
