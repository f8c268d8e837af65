#include "headrace/session/worker/worker_session.h"

#include "headrace/graph/expand.h"
#include "headrace/graph/graph_proto.h"
#include "headrace/ops/variables.h"
#include "headrace/session/wire.h"

namespace headrace::session {
namespace {

Status NoGraph(const std::string& handle) {
  return Error(StatusCode::kAborted, "this task has no graph ", Quoted(handle));
}

StatusOr<ops::Value> ValueIn(const StatusOr<rpc::Pieces>& pieces, Allocator& allocator) {
  HR_RETURN_IF_ERROR(pieces.status());
  tf::RecvTensorResponse response;
  HR_ASSIGN_OR_RETURN(std::vector<Unpacked> items,
                      Unpack(*pieces, response, kBareFetches, allocator));
  if (response.is_dead()) return ops::Value();
  if (items.size() != 1)
    return InvalidArgument("a peer has sent ", items.size(), " tensors for one");
  return std::move(items[0].value);
}

}  // namespace

StatusOr<std::shared_ptr<WorkerSession>> WorkerSession::Make(
    const Facilities& facilities, const tf::CreateWorkerSessionRequest& request, bool has_token,
    std::shared_ptr<ops::Variables> shared) {
  std::shared_ptr<WorkerSession> session(new WorkerSession(facilities));
  session->master_ = request.master();
  session->master_incarnation_ = request.master_incarnation();
  DeviceName& device = session->device_ = facilities.device;
  ClusterSpec peers = facilities.options.cluster;
  // A job and a task that come without a cluster are only the master's guess at the name.
  if (const auto& place = request.place(); !place.cluster().jobs().empty()) {
    HR_ASSIGN_OR_RETURN(peers, DecodeCluster(place.cluster()));
    if (place.task() < 0 || place.replica() < 0)
      return InvalidArgument("a task's index must not be negative");
    device.job = place.job();
    device.replica = place.replica();
    device.task = place.task();
    if (const auto own = peers.AddressOf({*device.job, *device.task}); !own.ok()) {
      return InvalidArgument(own.status().message());
    }
  }
  HR_ASSIGN_OR_RETURN(ClusterSpec masters_peers, DecodeCluster(request.peers()));
  const auto open = [&facilities, is_vouched = has_token && request.vouched()](
                        const Address& address) { return facilities.dial(address, is_vouched); };
  session->peers_.emplace(std::move(peers), open);
  session->masters_peers_.emplace(std::move(masters_peers), open);
  session->site_ = std::make_shared<graph::Site>(
      ops::Device{.name = device.ToString(),
                  .pool = &facilities.pool,
                  .allocator = &facilities.allocator,
                  .files = facilities.options.files,
                  .tensor_bytes_max = facilities.options.tensor_bytes_max},
      request.isolate_state() ? std::make_shared<ops::Variables>(*device.job) : std::move(shared));
  return session;
}

StatusOr<std::string> WorkerSession::Register(const tf::Graph& message) {
  HR_ASSIGN_OR_RETURN(graph::Graph graph, graph::DecodeGraph(message));
  const std::string& own = site_->device().name;
  for (const graph::Node& node : graph.nodes()) {
    if (node.device == own || DeviceName::Parse(node.device).value_or(DeviceName()) == device_)
      continue;
    return AtNode(node, InvalidArgument("it is placed on ", Quoted(node.device),
                                        ", but this task has only ", own));
  }
  HR_RETURN_IF_ERROR(graph::ExpandCalls(graph));
  HR_ASSIGN_OR_RETURN(auto program, graph::Program::Compile(graph, site_));
  std::lock_guard lock(mutex_);
  return programs_.emplace(absl::StrCat(++last_handle_), std::move(program)).first->first;
}

Status WorkerSession::Deregister(const std::string& handle) {
  std::unique_lock lock(mutex_);
  const auto removed = programs_.extract(handle);
  lock.unlock();
  return removed ? Status() : NoGraph(handle);
}

StatusOr<std::shared_ptr<const graph::Program>> WorkerSession::Find(const std::string& handle) {
  std::lock_guard lock(mutex_);
  const auto found = programs_.find(handle);
  if (found == programs_.end()) return NoGraph(handle);
  return found->second;
}

void WorkerSession::Pull(int64_t step, const graph::Crossing& crossing, const std::string& key,
                         const std::shared_ptr<graph::Rendezvous>& rendezvous,
                         const ExchangePtr& exchange) {
  if (crossing.sender == site_->device().name) return;
  const StatusOr<rpc::ChannelPtr> channel = ChannelTo(crossing.sender);
  if (!channel.ok()) return rendezvous->Abort(channel.status());
  tf::StepRequest request;
  request.set_step(step);
  request.set_key(key);
  (*channel)->Call(kRecvTensor, rpc::OnePiece(request.SerializeAsString()), {rendezvous->aborted()},
                   [&allocator = facilities_.allocator, key, rendezvous,
                    exchange](StatusOr<rpc::Pieces> pieces) {
                     StatusOr<ops::Value> value =
                         ValueIn(std::exchange(pieces, rpc::Pieces()), allocator);
                     const Status status =
                         value.ok() ? rendezvous->Send(key, *std::move(value)) : value.status();
                     if (status.ok()) return;
                     // The sender's own failure is the step's, and stays as it is.
                     rendezvous->Abort(graph::NamesNode(status)
                                           ? status
                                           : WithContext(status, "receiving from " +
                                                                     key.substr(0, key.find(';'))));
                   });
}

StatusOr<rpc::ChannelPtr> WorkerSession::ChannelTo(const std::string& device) {
  std::lock_guard lock(mutex_);
  if (const auto known = channels_.find(device); known != channels_.end()) return known->second;
  StatusOr<rpc::ChannelPtr> channel = peers_->Find(device);
  if (!channel.ok()) {
    if (auto supplied = masters_peers_->Find(device); supplied.ok()) channel = std::move(supplied);
  }
  if (!channel.ok())
    return WithContext(channel.status(), site_->device().name + " cannot receive from " + device);
  return channels_[device] = *std::move(channel);
}

}  // namespace headrace::session
