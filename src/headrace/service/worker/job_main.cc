#include "headrace/service/worker/job_process.h"

#include <unistd.h>

#include <csignal>

#include "headrace/base/log.h"
#include "headrace/rpc/multiplexer.h"
#include "headrace/service/transport/local_socket.h"
#include "headrace/service/transport/shared_memory.h"
#include "headrace/service/worker/worker_service.h"

namespace headrace::service {
namespace {

constexpr size_t kSetupBytesMax = 4096;
// A last resort: the fork server kills the process sooner, unless it has died too.
constexpr Duration kExitTimeMax = std::chrono::seconds(6);

std::optional<v1::ProcessSetup> ReadSetup(const FileDescriptor& socket) {
  uint64_t size = 0;
  FileDescriptor unused;
  if (!ReceiveAll(socket, &size, sizeof size, unused) || size > kSetupBytesMax) return std::nullopt;
  std::string bytes(size, '\0');
  v1::ProcessSetup setup;
  if (!ReceiveAll(socket, bytes.data(), size, unused) || !setup.ParseFromString(bytes)) {
    return std::nullopt;
  }
  return setup;
}

// Never destroyed, since other threads use it until the process exits.
struct Parts {
  std::optional<WorkerService> service;
  std::unique_ptr<LocalListener> listener;
  std::shared_ptr<rpc::Multiplexer> streams;
  std::atomic<bool> is_ending = false;
  std::stop_source stop;
};

}  // namespace

Status ServeJob(FileDescriptor socket, Host& host) {
  const std::optional<v1::ProcessSetup> setup = ReadSetup(socket);
  if (!setup) return {};  // The worker has gone.
  static Parts* parts = nullptr;
  parts = new Parts;
  const auto end = [](const Status& reason) {
    if (parts->is_ending.exchange(true)) return;
    NamedThread("headrace-end", [reason] {
      parts->service->Stop();
      parts->stop.request_stop();
      if (reason.code() == StatusCode::kAborted) parts->streams->Close(reason);
      std::this_thread::sleep_for(kExitTimeMax);
      if (::getpgrp() == ::getpid()) ::kill(0, SIGKILL);  // Also any processes of its stages.
      ::_exit(1);
    }).detach();
  };
  const auto on_stuck = [end] {
    if (parts->is_ending) return;
    // No thread can be stopped safely, so the job gets another process.
    Log(LogLevel::kWarning, "a stage or a read that nobody waits for does not return; restarting");
    end(Error(StatusCode::kAborted, "the job's process was stuck"));
  };
  WorkerService& service =
      parts->service.emplace(WorkerService::Options{{.threads = static_cast<int>(setup->threads()),
                                                     .memory_bytes = setup->memory_bytes(),
                                                     .cache_bytes = setup->cache_bytes(),
                                                     .host = &host},
                                                    on_stuck});
  service.Start(std::nullopt);
  // If this listener cannot start, readers go through the worker.
  parts->listener =
      ListenSharedMemory(rpc::Token(setup->token()), service.Acceptor(), setup->socket())
          .value_or(nullptr);
  parts->streams = rpc::Multiplexer::Start(
      [&](rpc::EventsPtr events) { return AdoptLocalStream(std::move(socket), std::move(events)); },
      service.Acceptor(), end);
  service.host_tasks().RunUntil(parts->stop.get_token());
  while (service.host_tasks().RunQueuedTask()) continue;  // The remaining tasks free the job.
  return {};
}

}  // namespace headrace::service
