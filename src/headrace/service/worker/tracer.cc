#include "headrace/service/worker/tracer.h"

namespace headrace::service {

void Tracer::Run(std::vector<LinkId> links, v1::Trace request, Task task,
                 const std::function<void(const Task&)>& work) {
  if (links.empty() || reader_timeout_ == Duration()) return work(task);
  std::lock_guard turn(one_at_a_time_);
  v1::Header header;
  *header.mutable_trace() = std::move(request);
  task.trace = [&](const std::string& doing) {
    std::unique_lock lock(mutex_);
    header.mutable_trace()->set_serial(++serial_);
    header.mutable_trace()->set_doing(doing);
    unseen_ = {links.begin(), links.end()};
    for (LinkId link : links) loop_.Send(link, header);
    seen_.wait_for(lock, task.stop, reader_timeout_, [&] { return unseen_.empty(); });
    // Clear a dropped reader's last trace, or it would blame that sample for any crash.
    header.mutable_trace()->clear_doing();
    for (LinkId link : unseen_) {
      loop_.Send(link, header);
      std::erase(links, link);
    }
  };
  work(task);
  task.trace("");
}

void Tracer::OnSeen(LinkId link, uint64_t serial) {
  std::lock_guard lock(mutex_);
  if (serial == serial_) unseen_.erase(link);
  seen_.notify_all();
}

}  // namespace headrace::service
