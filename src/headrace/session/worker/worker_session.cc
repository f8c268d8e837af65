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

StatusOr<ops::Value> ValueIn(const StatusOr<rpc::Payload>& payload, Allocator& allocator) {
  HR_RETURN_IF_ERROR(payload.status());
  tf::RecvTensorResponse response;
  HR_ASSIGN_OR_RETURN(std::vector<ReceivedValue> items,
                      Unpack(*payload, response, kBareFetches, allocator));
  if (response.is_dead()) return ops::Value();
  if (items.size() != 1)
    return InvalidArgument("a peer has sent ", items.size(), " tensors for one");
  return std::move(items[0].value);
}

}  // namespace

StatusOr<std::shared_ptr<WorkerSession>> WorkerSession::Make(
    const ServerContext& context, const tf::CreateWorkerSessionRequest& request, bool has_token,
    std::shared_ptr<ops::Variables> shared) {
  std::shared_ptr<WorkerSession> session(new WorkerSession(context));
  session->master_ = request.master();
  session->master_incarnation_ = request.master_incarnation();
  DeviceName& device = session->device_ = context.device;
  ClusterSpec peers = context.options.cluster;
  // A job and a task that come without a cluster are only the master's guess at the name.
  if (const auto& server_def = request.server_def(); !server_def.cluster().jobs().empty()) {
    HR_ASSIGN_OR_RETURN(peers, DecodeCluster(server_def.cluster()));
    if (server_def.task() < 0 || server_def.replica() < 0)
      return InvalidArgument("a task's index must not be negative");
    device.job = server_def.job();
    device.replica = server_def.replica();
    device.task = server_def.task();
    if (const auto own = peers.AddressOf({*device.job, *device.task}); !own.ok()) {
      return InvalidArgument(own.status().message());
    }
  }
  HR_ASSIGN_OR_RETURN(ClusterSpec masters_peers, DecodeCluster(request.peers()));
  const auto open = [&context, with_token = has_token && request.from_token_holder()](
                        const Address& address) { return context.dial(address, with_token); };
  session->peers_.emplace(std::move(peers), open);
  session->masters_peers_.emplace(std::move(masters_peers), open);
  session->device_context_ = std::make_shared<graph::DeviceContext>(
      ops::Device{.name = device.ToString(),
                  .pool = &context.pool,
                  .allocator = &context.allocator,
                  .files = context.options.files,
                  .tensor_bytes_max = context.options.tensor_bytes_max},
      request.isolate_state() ? std::make_shared<ops::Variables>(*device.job) : std::move(shared));
  return session;
}

StatusOr<std::string> WorkerSession::Register(const tf::Graph& message) {
  HR_ASSIGN_OR_RETURN(graph::Graph graph, graph::DecodeGraph(message));
  const std::string& own = device_context_->device().name;
  for (const graph::Node& node : graph.nodes()) {
    if (node.device == own || DeviceName::Parse(node.device).value_or(DeviceName()) == device_)
      continue;
    return AtNode(node, InvalidArgument("it is placed on ", Quoted(node.device),
                                        ", but this task has only ", own));
  }
  HR_RETURN_IF_ERROR(graph::ExpandCalls(graph));
  HR_ASSIGN_OR_RETURN(auto executable, graph::Executable::Compile(graph, device_context_));
  std::lock_guard lock(mutex_);
  return executables_.emplace(absl::StrCat(++last_handle_), std::move(executable)).first->first;
}

Status WorkerSession::Deregister(const std::string& handle) {
  std::unique_lock lock(mutex_);
  const auto removed = executables_.extract(handle);
  lock.unlock();
  return removed ? Status() : NoGraph(handle);
}

StatusOr<std::shared_ptr<const graph::Executable>> WorkerSession::Find(const std::string& handle) {
  std::lock_guard lock(mutex_);
  const auto found = executables_.find(handle);
  if (found == executables_.end()) return NoGraph(handle);
  return found->second;
}

void WorkerSession::Pull(int64_t step, const graph::DeviceEdge& edge, const std::string& key,
                         const std::shared_ptr<graph::Rendezvous>& rendezvous,
                         const ServerCallPtr& call) {
  if (edge.sender == device_context_->device().name) return;
  const StatusOr<rpc::ChannelPtr> channel = ChannelTo(edge.sender);
  if (!channel.ok()) return rendezvous->Abort(channel.status());
  tf::StepRequest request;
  request.set_step(step);
  request.set_key(key);
  (*channel)->Call(
      kRecvTensor, rpc::PayloadOf(request.SerializeAsString()), {rendezvous->aborted()},
      [&allocator = context_.allocator, key, rendezvous, call](StatusOr<rpc::Payload> payload) {
        StatusOr<ops::Value> value = ValueIn(std::exchange(payload, rpc::Payload()), allocator);
        const Status status =
            value.ok() ? rendezvous->Send(key, *std::move(value)) : value.status();
        if (status.ok()) return;
        // The sender's own failure is the step's, and stays as it is.
        rendezvous->Abort(
            graph::NamesNode(status)
                ? status
                : WithContext(status, "receiving from " + key.substr(0, key.find(';'))));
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
    return WithContext(channel.status(),
                       device_context_->device().name + " cannot receive from " + device);
  return channels_[device] = *std::move(channel);
}

}  // namespace headrace::session
