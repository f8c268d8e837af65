#include "headrace/service/worker/job_process.h"

#include <unistd.h>

#include <csignal>

#include "absl/strings/str_join.h"
#include "headrace/base/log.h"
#include "headrace/rpc/locate.h"
#include "headrace/rpc/multiplexer.h"
#include "headrace/service/transport/local_socket.h"
#include "headrace/service/transport/shared_memory.h"
#include "headrace/service/worker/worker_service.h"

namespace headrace::service {
namespace {

// A frozen process is killed this long after it was replaced, in case a debugger has stopped it.
constexpr Duration kFrozenTimeMax = std::chrono::seconds(10);

constexpr size_t kSetupBytesMax = 16 << 10;
// A last resort: the fork server kills the process sooner, unless it has died too.
constexpr Duration kExitTimeMax = std::chrono::seconds(6);

std::string RandomName() { return rpc::RandomHex() + rpc::RandomHex(); }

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
  const pid_t process = ::getpid();
};

Parts* job_process_parts = nullptr;

}  // namespace

JobProcess::JobProcess(WorkerContext& worker, std::string job_id, const Packet& load, Events events)
    : worker_(worker), job_id_(std::move(job_id)), events_(std::move(events)) {
  worker_.meter.CountProcess(1);
  setup_.set_threads(worker.options.threads);
  setup_.set_memory_bytes(worker.options.memory_bytes);
  setup_.set_cache_bytes(worker.options.cache_bytes);
  setup_.set_cache_folder(worker.options.disk_cache.folder);
  setup_.set_cache_keeps_remote(worker.options.disk_cache.keeps_remote);
  setup_.set_cache_folder_bytes(worker.options.disk_cache.bytes_max);
  setup_.set_socket("headrace-" + RandomName());
  setup_.set_token(RandomName());
  v1::Header open;
  open.mutable_open()->set_job_id(job_id_);
  open.mutable_open()->set_timeout_ms(Milliseconds(kDefaultWorkerTimeout));
  open.mutable_open()->set_wants_work(true);

  const auto& modules = load.header.load().job().host_imports();
  StatusOr<FileDescriptor> socket = worker.options.launcher->Launch(absl::StrJoin(modules, " "));
  if (!socket.ok()) {
    links_.insert(worker_.loop.Dial(
        [&](const rpc::EventsPtr& own) { return rpc::FailDial(*own, socket.status()); }, nullptr,
        events_.on_end));
    return;
  }
  const std::string setup = setup_.SerializeAsString();
  const uint64_t size = setup.size();
  SendAll(*socket, {{reinterpret_cast<const char*>(&size), sizeof size}, setup});
  streams_ = rpc::Multiplexer::Start(
      [&](rpc::EventsPtr own) { return AdoptLocalStream(*std::move(socket), std::move(own)); },
      nullptr, nullptr);
  const LinkId link = Dial([this](const Packet& packet) { OnOwnPacket(packet.header); });
  worker_.loop.Send(link, std::move(open));
  worker_.loop.Send(link, load);
}

JobProcess::~JobProcess() {
  while (!links_.empty()) Disconnect(*links_.begin());
  if (streams_ && !is_frozen_) streams_->Close(Error(StatusCode::kCancelled, "the job is over"));
  worker_.meter.CountProcess(-1);
}

LinkId JobProcess::Dial(OnPacket on_packet) {
  const auto dial = std::bind_front(&rpc::Multiplexer::Dial, streams_);
  return *links_.insert(worker_.loop.Dial(dial, std::move(on_packet), events_.on_end)).first;
}

LinkId JobProcess::Connect(v1::Open open, OnPacket on_packet) {
  const LinkId link = Dial([on_packet = std::move(on_packet)](Packet packet) {
    if (!packet.header.has_job_state()) on_packet(std::move(packet));
  });
  open.set_job_id(job_id_);
  open.clear_instance();
  open.clear_worker();
  v1::Header header;
  *header.mutable_open() = std::move(open);
  worker_.loop.Send(link, std::move(header));
  return link;
}

void JobProcess::Disconnect(LinkId link) {
  links_.erase(link);
  worker_.loop.Close(link, Error(StatusCode::kCancelled, "the reader has gone"));
}

void JobProcess::OnOwnPacket(const v1::Header& header) {
  last_heard_ = worker_.loop.Now();
  if (header.heartbeat().has_work()) worker_.meter.Merge(header.heartbeat().work());
  if (header.heartbeat().has_stall() && !is_loaded_ && events_.on_stall) events_.on_stall(header);
  if (!header.has_job_state() || header.job_state().state() == v1::JobState::NEED_JOB) return;
  is_loaded_ = true;
  v1::JobState state = header.job_state();
  state.set_process_socket(setup_.socket());
  state.set_process_token(setup_.token());
  std::function(events_.on_loaded)(state);
}

void JobProcess::OnTick(TimePoint now) {
  if (!last_heard_ || now - *last_heard_ < kDefaultWorkerTimeout) return;
  last_heard_.reset();
  Log(LogLevel::kWarning, "the process of " + JobLabel(job_id_) + " is frozen; starting another");
  worker_.frozen.emplace(now + kFrozenTimeMax, streams_);
  is_frozen_ = true;
  worker_.loop.Post([on_end = events_.on_end, alive = std::weak_ptr(alive_)] {
    if (!alive.expired()) on_end(Error(StatusCode::kAborted, "the job's process was frozen"));
  });
}

Status ServeJob(FileDescriptor socket, Host& host) {
  const std::optional<v1::ProcessSetup> setup = ReadSetup(socket);
  if (!setup) return {};  // The worker has gone.
  Parts* const parts = job_process_parts = new Parts;
  const auto end = [parts](const Status& reason) {
    if (parts->is_ending.exchange(true)) return;
    NamedThread("headrace-end", [parts, reason] {
      parts->service->Stop();
      parts->stop.request_stop();
      if (reason.code() == StatusCode::kAborted) parts->streams->Close(reason);
      std::this_thread::sleep_for(kExitTimeMax);
      if (::getpgrp() == ::getpid()) ::kill(0, SIGKILL);  // Also any processes of its stages.
      ::_exit(1);
    }).detach();
  };
  const auto on_stuck = [parts, end] {
    if (parts->is_ending) return;
    // No thread can be stopped safely, so the job gets another process.
    Log(LogLevel::kWarning, "a stage or a read that nobody waits for does not return; restarting");
    end(Error(StatusCode::kAborted, "the job's process was stuck"));
  };
  const CacheOptions disk_cache{setup->cache_folder(), setup->cache_keeps_remote(),
                                setup->cache_folder_bytes()};
  WorkerService& service =
      parts->service.emplace(WorkerService::Options{{.threads = static_cast<int>(setup->threads()),
                                                     .memory_bytes = setup->memory_bytes(),
                                                     .cache_bytes = setup->cache_bytes(),
                                                     .host = &host,
                                                     .disk_cache = disk_cache},
                                                    on_stuck});
  service.Start(std::nullopt);
  // If this listener cannot start, readers go through the worker.
  parts->listener =
      ListenSharedMemory(rpc::Token(setup->token()), service.GuestAcceptor(), setup->socket())
          .value_or(nullptr);
  parts->streams = rpc::Multiplexer::Start(
      [&](rpc::EventsPtr events) { return AdoptLocalStream(std::move(socket), std::move(events)); },
      service.Acceptor(), end);
  service.host_tasks().RunUntil(parts->stop.get_token());
  while (service.host_tasks().RunQueuedTask()) continue;  // The remaining tasks free the job.
  return {};
}

void RefusePeersOfJob(const std::string& reason) {
  if (!job_process_parts || job_process_parts->process != ::getpid()) return;
  job_process_parts->service->RefusePeers(Error(StatusCode::kFailedPrecondition, reason));
}

}  // namespace headrace::service
