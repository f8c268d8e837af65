#pragma once

#include <condition_variable>
#include <mutex>
#include <set>
#include <vector>

#include "headrace/service/event_loop.h"
#include "headrace/service/worker/job_runner.h"

namespace headrace::service {

// Runs work that has crashed workers one sample at a time. Before each stage it tells the readers
// and waits for their answer, so that after another crash they can name the sample. Thread-safe.
class Tracer {
 public:
  // Borrows `loop`. A reader that does not answer within `reader_timeout` gets no further traces.
  Tracer(EventLoop& loop, Duration reader_timeout) : loop_(loop), reader_timeout_(reader_timeout) {}

  // Calls `work` with `task`, traced for `links` if there are any. `request` names the work.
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
