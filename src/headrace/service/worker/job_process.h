#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>

#include "headrace/base/file_descriptor.h"
#include "headrace/pipeline/host.h"
#include "headrace/rpc/multiplexer.h"
#include "headrace/service/worker/worker_context.h"

namespace headrace::service {

// A worker's handle on the process that runs one job with host functions. That process is a worker
// without a dispatcher (job_main.h), and this is its first reader. Destroying the handle ends the
// process. Used on the loop.
class JobProcess {
 public:
  using OnPacket = std::function<void(Packet)>;

  // Any of these may destroy the handle.
  struct Events {
    // READY, with the process's own socket, or FAILED.
    std::function<void(const v1::JobState&)> on_loaded;
    // While the job loads. It may be empty.
    std::function<void(const v1::Header&)> on_stall;
    // Unavailable if it has crashed.
    std::function<void(const Status&)> on_end;
  };

  // Borrows `shop`. The large constants in `load` have the names under which this worker has them.
  JobProcess(WorkerContext& worker, std::string job_id, const Packet& load, Events events);
  JobProcess(const JobProcess&) = delete;
  ~JobProcess();

  // A link on which the job is open, for packets of the reader `open`. It lasts until Disconnect.
  LinkId Connect(v1::Open open, OnPacket on_packet);
  void Disconnect(LinkId link);
  // Gives up a process that has been silent for long.
  void OnTick(TimePoint now);

 private:
  LinkId Dial(OnPacket on_packet);
  void OnOwnPacket(const v1::Header& header);

  WorkerContext& worker_;
  const std::string job_id_;
  const Events events_;
  v1::ProcessSetup setup_;
  std::shared_ptr<rpc::Multiplexer> streams_;
  std::set<LinkId> links_;
  std::optional<TimePoint> last_heard_;
  bool is_loaded_ = false;
  bool is_frozen_ = false;                                        // The workshop then ends it.
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();  // Tasks hold it weakly.
};

// Serves one job, with all of its host functions on the calling thread, until the worker at the
// other end of `socket` lets go. The process must then end, since other threads run on. If a
// function does not return, this ends it.
Status ServeJob(FileDescriptor socket, Host& host);

}  // namespace headrace::service
