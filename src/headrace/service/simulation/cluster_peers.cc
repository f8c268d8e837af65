// The trainers of a SimulatedCluster that have no service, and use each other's workers.
#include "headrace/service/simulation/cluster.h"

namespace headrace::service {

class SimulatedCluster::PeerNetwork final : public Network {
 public:
  PeerNetwork(SimulatedCluster& cluster, Peer& own) : cluster_(cluster), own_(own) {}

  std::string DispatcherName() const override { return "its own dispatcher"; }
  std::string HostId() const override { return ""; }
  rpc::StreamPtr DialDispatcher(rpc::EventsPtr events) override {
    return rpc::DialDirect(own_.dispatcher->Acceptor())(std::move(events));
  }
  Transport Choose(const v1::WorkerInfo&) const override { return Transport::kTcp; }

  rpc::StreamPtr DialWorker(const v1::WorkerInfo& info, Transport, rpc::EventsPtr events) override {
    const WorkerId id{info.id()};
    if (own_.workers.contains(id)) {
      return rpc::DialDirect(own_.workers.at(id)->Acceptor())(std::move(events));
    }
    Peer& other = *std::ranges::find_if(
        cluster_.peers_, [&](const Peer& peer) { return peer.workers.contains(id); });
    other.process.accept = other.workers.at(id)->GuestAcceptor();
    if (own_.network != other.network) {
      other.process.accept = [](const rpc::StreamPtr&) { return nullptr; };  // It never answers.
    }
    return cluster_.world_.Dial(own_.process, &other.process, std::move(events));
  }

 private:
  SimulatedCluster& cluster_;
  Peer& own_;
};

SimulatedCluster::Trainer& SimulatedCluster::AddPeer(const v1::Job& job, ReadOptions options,
                                                     int network) {
  World::Process& process = world_.Spawn();
  PeerLoader& loader = options.peers->self;
  loader.id = 1 + (world_.random().Next() >> 2);
  const JobSpec spec{job, {Element(Blob())}};
  loader.key = spec.PeerKey();
  Peer& peer = peers_.emplace_back(Peer{process, loader, network});
  peer.dispatcher = std::make_unique<DispatcherService>(Dispatcher::Options(), process);
  EXPECT_EQ(peer.dispatcher->Start({}), Status());
  for (uint32_t index = 0; index < loader.workers; ++index) {
    auto& worker = peer.workers[loader.Worker(index)] = std::make_unique<WorkerService>(
        WorkerService::Options{{.memory_bytes = options_.worker_memory, .host = &host_}}, process);
    WorkerRegistration::Options registration{.dial = rpc::DialDirect(peer.dispatcher->Acceptor())};
    registration.info.set_id(static_cast<uint64_t>(loader.Worker(index)));
    registration.info.set_address(absl::StrCat("local:", index));
    worker->Start(std::move(registration));
  }
  // As in a loader, the workers have joined before the reader attaches.
  for (const TimePoint end = world_.now() + EventLoop::kTick; world_.now() < end;) world_.Step();
  options.private_workers = true;
  auto reader = Reader::Start(spec, options, std::make_unique<PeerNetwork>(*this, peer), process);
  peer.trainer = &trainers_.emplace_back(
      Trainer{process, std::move(reader).value(), 1 + world_.random().Below(4)});
  return *peer.trainer;
}

// Each learns of the others at a time of its own. Those that have ended are never taken back.
void SimulatedCluster::IntroducePeers() {
  for (Peer& peer : peers_) {
    if (peer.known == peers_.size() || world_.random().Below(20) != 0) continue;
    std::vector<PeerLoader> loaders;
    for (const Peer& other : peers_) loaders.push_back(other.loader);
    peer.known = loaders.size();
    peer.trainer->reader->SetPeers(std::move(loaders), {});
  }
}

void SimulatedCluster::CauseAPeerFault() {
  Random& random = world_.random();
  const uint64_t kind = random.Below(3);
  if (kind > 0) return world_.BreakALink(/*silently=*/kind == 1);
  Peer& peer = *std::next(peers_.begin(), static_cast<ptrdiff_t>(random.Below(peers_.size())));
  peer.process.frozen_until = std::max(
      peer.process.frozen_until, world_.now() + std::chrono::milliseconds(random.Below(8000)));
}

}  // namespace headrace::service
