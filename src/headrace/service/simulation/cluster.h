// The real dispatcher, workers and readers in a simulated world. For tests.
#pragma once

#include <list>
#include <map>
#include <memory>

#include "headrace/pipeline/fakes.h"
#include "headrace/rpc/simulated_world.h"
#include "headrace/service/dispatcher/dispatcher_service.h"
#include "headrace/service/reader/reader.h"
#include "headrace/service/worker/worker_service.h"

namespace headrace::service {

using rpc::Disk;
using rpc::World;

struct FakeHost final : Host {
  StatusOr<Functions> Load(std::span<const Element>) override { return functions; }
  Functions functions = FakeFunctions();
};

using Batch = std::vector<int64_t>;  // Empty if it is only padding.
using Batches = std::vector<Batch>;

class SimulatedCluster {
 public:
  struct Options {
    size_t workers = 2;
    size_t worker_memory = 1 << 20;
    bool journal = true;
    bool disk_lies = false;
    int faults = 10;  // At most.
    bool dispatcher_faults_only = false;
  };

  // A training loop over one reader, at its own speed.
  struct Trainer {
    World::Process& process;
    std::unique_ptr<Reader> reader;
    uint64_t slowness = 1;  // It takes a batch in one of this many steps.
    std::shared_ptr<Reader::Pass> pass;
    // It stops at either of these.
    uint64_t end_epoch = 0;
    uint64_t batches_left = UINT64_MAX;
    std::map<uint64_t, Batches> taken;  // By epoch.
  };

  SimulatedCluster(const Options& options, uint64_t seed, FakeHost host = {});

  World& world() { return world_; }
  World::Process& AddWorker();
  // Sends the oldest worker SIGTERM.
  void DrainAWorker();
  // It takes nothing until `end_epoch` is raised.
  Trainer& AddTrainer(const v1::Job& job, const ReadOptions& options);
  // Likewise, with workers of its own and `options.peers`. Peers in different networks know of each
  // other, but their packets are lost. Once there is a peer, all faults are the peers'.
  Trainer& AddPeer(const v1::Job& job, ReadOptions options, int network = 0);

  // Each of these runs the world until it is done, or a trainer fails, or nothing happens for long.
  Status Connect();
  Status Train();
  Status Close(Trainer& trainer);
  Status RunUntil(const std::function<bool()>& done);

  int faults_left = 0;  // Set by Train.

 private:
  class SimulatedNetwork;
  class PeerNetwork;

  struct Worker {
    World::Process& process;
    std::unique_ptr<WorkerService> service;
  };

  struct Peer {
    World::Process& process;
    PeerLoader loader;
    int network = 0;
    std::unique_ptr<DispatcherService> dispatcher;
    std::map<WorkerId, std::unique_ptr<WorkerService>> workers;
    Trainer* trainer = nullptr;
    size_t known = 0;  // How many peers it has been told of.
  };

  void StartDispatcher();
  void CauseAFault();
  void CauseAPeerFault();
  void IntroducePeers();
  Status Step(Trainer& trainer);
  static bool IsDone(Trainer& trainer);

  Options options_;
  FakeHost host_;
  World world_;
  Disk disk_;
  World::Process* dispatcher_process_ = nullptr;
  std::unique_ptr<DispatcherService> dispatcher_;
  TimePoint restart_at_;
  std::map<std::string, World::Process*> addresses_;
  std::list<Worker> workers_;
  std::list<Peer> peers_;
  std::list<Trainer> trainers_;
};

}  // namespace headrace::service
