#include "headrace/session/master/worker_group.h"

#include <set>

#include "headrace/base/random.h"
#include "headrace/rpc/channel_cache.h"
#include "headrace/session/wire.h"

namespace headrace::session {
namespace {

constexpr std::chrono::seconds kGroupCloseTime(10);

StatusOr<std::vector<DeviceName>> ParseFilters(const Filters& filters) {
  std::vector<DeviceName> names;
  for (const std::string& filter : filters) {
    StatusOr<DeviceName> name = DeviceName::Parse(filter);
    HR_RETURN_IF_ERROR(WithContext(name.status(), "a device filter"));
    names.push_back(*std::move(name));
  }
  if (names.empty()) names.emplace_back();
  return names;
}

StatusOr<std::vector<Peer>> PeersIn(const ServerContext& context, const ClusterSpec& spec,
                                    const TaskName& own, const Filters& filters, bool with_token) {
  HR_ASSIGN_OR_RETURN(const std::vector<DeviceName> names, ParseFilters(filters));
  rpc::ChannelCache channels(
      spec, [&](const Address& address) { return context.dial(address, with_token); });
  std::set<TaskName> others;
  for (const DeviceName& filter : names) {
    for (const TaskName& task : channels.List(filter)) others.insert(task);
  }
  others.erase(own);
  std::vector<Peer> peers = {{.task = own, .channel = context.own_worker}};
  if (const auto address = spec.AddressOf(own); address.ok()) peers[0].address = *address;
  for (const TaskName& task : others) {
    HR_ASSIGN_OR_RETURN(rpc::ChannelPtr channel, channels.Find(task.ToString()));
    peers.push_back({task, *spec.AddressOf(task), std::move(channel)});
  }
  return peers;
}

StatusOr<TaskName> TaskAt(const ClusterSpec& spec, const std::string& target) {
  if (target.empty())
    return InvalidArgument("a session with a cluster needs one of its tasks as the target");
  std::vector<TaskName> found = spec.Tasks();
  std::erase_if(found,
                [&](const TaskName& task) { return spec.AddressOf(task)->ToString() != target; });
  if (found.size() == 1) return found[0];
  return InvalidArgument("one task of the session's cluster must be at its target, ",
                         Quoted(target), ", but ", found.size(), " are");
}

class GroupOpener : public std::enable_shared_from_this<GroupOpener> {
 public:
  GroupOpener(const ServerContext& context, tf::Config config, std::vector<Peer> peers,
              ServerCallPtr call, std::function<void(StatusOr<WorkerGroupPtr>)> done)
      : context_(context),
        config_(std::move(config)),
        call_(std::move(call)),
        done_(std::move(done)) {
    group_->handle = absl::StrCat(absl::Hex(Entropy(), absl::kZeroPad16));
    group_->peers = std::move(peers);
  }

  void Start() {
    std::vector<FanOutCall> calls;
    for (Peer& peer : group_->peers) {
      calls.push_back(
          {&peer, kGetStatus, rpc::Payload(), [this, &peer](const rpc::Payload& payload) {
             HR_RETURN_IF_ERROR(Unpack(payload, peer.status));
             return NameDevices(peer);
           }});
    }
    FanOut(std::move(calls), {"a new session", call_->cancellation(), true}, context_.timers,
           [self = shared_from_this()](const Status& status) {
             status.ok() ? self->OpenSessions() : self->done_(status);
           });
  }

 private:
  bool is_propagated() const { return !config_.cluster().jobs().empty(); }

  // In a fixed cluster a task keeps the name that it reports. If the session brings its own
  // cluster, the task gets the name that it has there.
  Status NameDevices(Peer& peer) {
    if (peer.status.devices().empty()) return InvalidArgument("it has no devices");
    for (tf::Device& device : *peer.status.mutable_devices()) {
      HR_ASSIGN_OR_RETURN(DeviceName name, DeviceName::Parse(device.name()));
      if (is_propagated()) name = DeviceName{peer.task.job, 0, peer.task.index}.FilledFrom(name);
      HR_ASSIGN_OR_RETURN(const TaskName task, TaskName::Parse(name.ToString()));
      if (const Peer* other = names_.emplace(task, &peer).first->second; other != &peer) {
        return InvalidArgument("it calls itself ", task.ToString(), ", and so does ",
                               other->Describe());
      }
      device.set_name(name.ToString());
    }
    return {};
  }

  void OpenSessions() {
    tf::CreateWorkerSessionRequest request;
    request.set_session(group_->handle);
    DeviceName master = *DeviceName::Parse(group_->peers[0].status.devices(0).name());
    master.type.reset();
    master.index.reset();
    request.set_master(master.ToString());
    request.set_master_incarnation(static_cast<int64_t>(context_.incarnation));
    request.set_from_token_holder(!is_propagated() || call_->rpc_call().has_token());
    if (is_propagated()) {
      request.set_isolate_state(config_.isolate_state() ||
                                !config_.experimental().share_state_when_propagating());
      *request.mutable_server_def()->mutable_cluster() = config_.cluster();
      request.mutable_server_def()->set_protocol("grpc");
    } else {
      request.set_isolate_state(config_.isolate_state());
      EncodeCluster(Addresses(), *request.mutable_peers());
    }
    std::vector<FanOutCall> calls;
    for (const Peer& peer : group_->peers) {
      if (is_propagated()) {
        request.mutable_server_def()->set_job(peer.task.job);
        request.mutable_server_def()->set_task(static_cast<int>(peer.task.index));
      }
      calls.push_back({&peer, kCreateWorkerSession, Pack(request)});
    }
    FanOut(std::move(calls), {"a new session", call_->cancellation()}, context_.timers,
           [self = shared_from_this()](const Status& status) {
             if (status.ok()) return self->done_(self->group_);
             CloseWorkerGroup(self->group_, status, self->context_.timers);
             self->done_(status);
           });
  }

  // By the names that the tasks give themselves.
  std::map<std::string, ClusterSpec::Job> Addresses() const {
    std::map<std::string, ClusterSpec::Job> jobs;
    for (const auto& [name, peer] : names_) {
      if (peer->address) jobs[name.job].emplace(name.index, *peer->address);
    }
    return jobs;
  }

  const ServerContext& context_;
  const tf::Config config_;
  const ServerCallPtr call_;
  const std::function<void(StatusOr<WorkerGroupPtr>)> done_;
  const std::shared_ptr<WorkerGroup> group_ = std::make_shared<WorkerGroup>();
  std::map<TaskName, const Peer*> names_;
};

}  // namespace

StatusOr<std::vector<Peer>> FixedPeers(const ServerContext& context, const Filters& filters) {
  return PeersIn(context, context.options.cluster, context.options.task, filters, true);
}

Status OpenWorkerGroup(const ServerContext& context, const tf::CreateSessionRequest& request,
                       const ServerCallPtr& call,
                       std::function<void(StatusOr<WorkerGroupPtr>)> done) {
  const tf::Config& config = request.config();
  std::vector<Peer> peers;
  if (config.cluster().jobs().empty()) {
    HR_ASSIGN_OR_RETURN(peers, FixedPeers(context, config.device_filters()));
  } else {
    HR_ASSIGN_OR_RETURN(const ClusterSpec spec, DecodeCluster(config.cluster()));
    HR_ASSIGN_OR_RETURN(const TaskName own, TaskAt(spec, AddressOfTarget(request.target())));
    HR_ASSIGN_OR_RETURN(
        peers, PeersIn(context, spec, own, config.device_filters(), call->rpc_call().has_token()));
  }
  std::make_shared<GroupOpener>(context, config, std::move(peers), call, std::move(done))->Start();
  return {};
}

void CloseWorkerGroup(const WorkerGroupPtr& group, const Status& reason, TimerQueue& timers,
                      std::function<void()> done) {
  group->closed.Cancel(reason);
  tf::SessionRequest request;
  request.set_session(group->handle);
  const Cancellation late;
  const auto timer =
      timers.AfterUnlessDropped(kGroupCloseTime, [late] { late.Cancel(rpc::CallerGone()); });
  const std::shared_ptr<void> calls(nullptr, [timer, done = std::move(done)](void*) { done(); });
  for (const Peer& peer : group->peers) {
    peer.channel->Call(kDeleteWorkerSession, rpc::PayloadOf(request.SerializeAsString()), {late},
                       [calls](const StatusOr<rpc::Payload>&) {});
  }
}

}  // namespace headrace::session
