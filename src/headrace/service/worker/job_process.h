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

// A worker's handle on the process that runs one job with host (Python) functions. That process is
// a worker without a dispatcher (see ServeJob), and this is its first reader. Destroying the handle
// ends the process. Used on the event loop.
class JobProcess {
 public:
  using OnPacket = std::function<void(Packet)>;

  // Any of these may destroy the handle.
  struct Events {
    // READY, with the process's own socket, or FAILED.
    std::function<void(const v1::JobState&)> on_loaded;
    // Called with a v1::Stall while the job loads. May be empty.
    std::function<void(const v1::Header&)> on_stall;
    // The process has ended. The code is Unavailable if it crashed.
    std::function<void(const Status&)> on_end;
  };

  // Borrows `worker`. `load` names each large constant by this worker's SharedConstant::name().
  JobProcess(WorkerContext& worker, std::string job_id, const Packet& load, Events events);
  JobProcess(const JobProcess&) = delete;
  ~JobProcess();

  // Opens the job on a new link to the process, for the reader `open`. It lasts until Disconnect.
  LinkId Connect(v1::Open open, OnPacket on_packet);
  void Disconnect(LinkId link);
  // Abandons a process that has been silent for the default worker timeout.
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
  bool is_frozen_ = false;                                        // WorkerContext then ends it.
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();  // Tasks hold it weakly.
};

// The main function of a job's process. Serves one job, with all host functions on the calling
// thread, until the worker closes `socket`. The caller must then exit, since other threads keep
// running. If a host function never returns, this exits the process itself.
Status ServeJob(FileDescriptor socket, Host& host);
// For a host function in ServeJob whose results are not for other ranks. See
// WorkerService::RefusePeers.
void RefusePeersOfJob(const std::string& reason);

}  // namespace headrace::service
