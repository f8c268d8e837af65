#include "headrace/service/worker/job_process.h"

#include "absl/strings/str_join.h"
#include "headrace/base/log.h"
#include "headrace/rpc/locate.h"
#include "headrace/service/transport/local_socket.h"
#include "headrace/service/transport/shared_memory.h"

namespace headrace::service {
namespace {

// A frozen process is killed this long after it was replaced, in case a debugger has stopped it.
constexpr Duration kFrozenTimeMax = std::chrono::seconds(10);

std::string RandomName() {
  return absl::StrCat(
      absl::Hex(Entropy(), absl::kZeroPad16), absl::Hex(Entropy(), absl::kZeroPad16),
      absl::Hex(Entropy(), absl::kZeroPad16), absl::Hex(Entropy(), absl::kZeroPad16));
}

}  // namespace

JobProcess::JobProcess(WorkerContext& worker, std::string job_id, const Packet& load, Events events)
    : worker_(worker), job_id_(std::move(job_id)), events_(std::move(events)) {
  worker_.meter.CountProcess(1);
  setup_.set_threads(worker.options.threads);
  setup_.set_memory_bytes(worker.options.memory_bytes);
  setup_.set_cache_bytes(worker.options.cache_bytes);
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

}  // namespace headrace::service
