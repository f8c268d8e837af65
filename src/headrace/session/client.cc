#include "headrace/session/client.h"

#include <thread>

#include "headrace/base/buffer_pool.h"
#include "headrace/base/log.h"
#include "headrace/base/random.h"
#include "headrace/graph/graph_proto.h"
#include "headrace/ops/tensor_proto.h"
#include "headrace/rpc/dialer.h"
#include "headrace/rpc/retry.h"
#include "headrace/session/wire.h"

namespace headrace::session {
namespace {

constexpr std::chrono::milliseconds kSlice(50);
constexpr std::chrono::seconds kWarningDelay(10);
// How long Close waits. The master goes on for up to 10 s to reach each task, even without us.
constexpr std::chrono::seconds kCloseTime(3);

// A channel with a network thread of its own.
struct OwnedChannel {
  OwnedChannel(std::unique_ptr<rpc::TcpLoop> made, const Address& address,
               const rpc::Credentials& credentials)
      : loop(std::move(made)),
        dialer(*loop, StreamService(credentials, memory)),
        channel(dialer.Open(address, true)) {}

  BufferPool memory;
  std::unique_ptr<rpc::TcpLoop> loop;
  rpc::Dialer dialer;
  rpc::ChannelPtr channel;
};

std::future<StatusOr<rpc::Payload>> Start(const Target& target, const char* method,
                                          rpc::Payload request, const rpc::CallOptions& options) {
  const auto promise = std::make_shared<std::promise<StatusOr<rpc::Payload>>>();
  target.channel->Call(
      method, std::move(request), options,
      [promise](StatusOr<rpc::Payload> response) { promise->set_value(std::move(response)); });
  return promise->get_future();
}

// The longest prefix of `nodes` that fits in one message.
std::span<const graph::Node> FirstChunk(std::span<const graph::Node> nodes) {
  size_t count = 0;
  for (size_t bytes = 0; count < nodes.size(); ++count) {
    bytes += graph::ConstantBytes(nodes[count]);
    if (count > 0 && bytes > ops::kConstantBytesMax) break;
  }
  return nodes.first(count);
}

// One blocking operation, of any number of calls.
class Caller {
 public:
  Caller(const Target& target, const Wait& wait, const Cancellation& closed = {})
      : target_(target), wait_(wait), guard_(closed.PassTo(cancellation_)) {}

  StatusOr<rpc::Payload> Call(const char* method, StatusOr<rpc::Payload> request) {
    HR_RETURN_IF_ERROR(request.status());
    std::optional<Duration> left = wait_.timeout;
    if (left) left = std::max(Duration(), *left - (Clock::now() - start_));
    auto future = Start(target_, method, *std::move(request), {cancellation_, left});
    while (future.wait_for(kSlice) != std::future_status::ready) Check().IgnoreError();
    return Take(future);
  }

  // The answer, which must have come.
  StatusOr<rpc::Payload> Take(std::future<StatusOr<rpc::Payload>>& future) const {
    StatusOr<rpc::Payload> response = future.get();
    const StatusCode code = response.status().code();
    if (code != StatusCode::kUnavailable && code != StatusCode::kUnauthenticated &&
        code != StatusCode::kUnimplemented)
      return response;
    return WithContext(response.status(), Master());
  }

  // Calls again for as long as the master cannot be reached.
  StatusOr<rpc::Payload> CallWithRetries(const char* method,
                                         const StatusOr<rpc::Payload>& request) {
    suppress_warning_ = false;
    for (rpc::Backoff backoff(Entropy());;) {
      StatusOr<rpc::Payload> response = Call(method, request);
      if (!absl::IsUnavailable(response.status())) return response;
      last_error_ = Message(response.status());
      for (backoff.Failed(Clock::now()); !backoff.Due(Clock::now());
           std::this_thread::sleep_for(kSlice)) {
        HR_RETURN_IF_ERROR(Check());
      }
      last_error_.clear();
    }
  }

  // Cancels the operation if it should not go on.
  Status Check() {
    const Duration waited = Clock::now() - start_;
    const std::string what = last_error_.empty() ? Master() + " and its tasks" : last_error_;
    if (wait_.go_on && !cancellation_.cancelled() && !wait_.go_on()) {
      cancellation_.Cancel(Error(StatusCode::kCancelled, "the call was interrupted"));
    } else if (wait_.timeout && waited > *wait_.timeout) {
      cancellation_.Cancel(Error(StatusCode::kDeadlineExceeded, "timed out waiting for ", what));
    } else if (waited > kWarningDelay && !std::exchange(suppress_warning_, true)) {
      Log(LogLevel::kWarning, "still waiting for " + what);
    }
    return cancellation_.status();
  }

 private:
  std::string Master() const {
    return target_.address.empty() ? "the master" : "the master at " + target_.address;
  }

  const Target& target_;
  const Wait& wait_;
  const TimePoint start_ = Clock::now();
  const Cancellation cancellation_;
  const Cancellation::Guard guard_;
  bool suppress_warning_ = true;  // A step may be slow, and its master logs that.
  std::string last_error_;
};

template <typename Response>
StatusOr<Response> Read(const StatusOr<rpc::Payload>& payload) {
  HR_RETURN_IF_ERROR(payload.status());
  Response response;
  HR_RETURN_IF_ERROR(Unpack(*payload, response));
  return response;
}

StatusOr<rpc::Payload> AboutSession(const std::string& handle) {
  tf::SessionRequest request;
  request.set_session(handle);
  return Pack(request);
}

}  // namespace

StatusOr<Target> Connect(std::string_view address, const rpc::Credentials& credentials) {
  const std::string bare = AddressOfTarget(address);
  HR_ASSIGN_OR_RETURN(const Address parsed, Address::Parse(bare));
  HR_ASSIGN_OR_RETURN(auto loop, rpc::TcpLoop::Make());
  const auto owned = std::make_shared<OwnedChannel>(std::move(loop), parsed, credentials);
  return Target{bare, rpc::ChannelPtr(owned, owned->channel.get())};
}

StatusOr<std::unique_ptr<Session>> Session::Open(Target target, const Options& options,
                                                 const Wait& wait) {
  tf::CreateSessionRequest request;
  request.set_target("grpc://" + target.address);
  graph::EncodeNodes({}, *request.mutable_graph());
  tf::Config& config = *request.mutable_config();
  if (options.cluster) EncodeCluster(options.cluster->jobs(), *config.mutable_cluster());
  for (const std::string& filter : options.device_filters) config.add_device_filters(filter);
  config.set_isolate_state(options.isolate == true);
  config.mutable_experimental()->set_share_state_when_propagating(options.isolate == false);
  config.set_allow_soft_placement(options.soft_placement);
  HR_ASSIGN_OR_RETURN(const auto response,
                      Read<tf::HandleResponse>(
                          Caller(target, wait).CallWithRetries(kCreateSession, Pack(request))));
  return std::unique_ptr<Session>(new Session(std::move(target), response.handle()));
}

Status Session::Reset(const Target& target, const std::vector<std::string>& containers,
                      const Wait& wait) {
  tf::ResetRequest request;
  for (const std::string& container : containers) request.add_containers(container);
  return Caller(target, wait).CallWithRetries(kReset, Pack(request)).status();
}

Session::~Session() { Close(); }

// A request is not cancelled when the caller gives up, because only its answer tells which nodes
// the master has. The next call waits for that answer.
Status Session::Extend(std::span<const graph::Node> nodes, const Wait& wait, size_t first) {
  Caller caller(target_, wait, closed_);
  std::unique_lock lock(extend_mutex_, std::defer_lock);
  while (!lock.try_lock_for(kSlice)) HR_RETURN_IF_ERROR(caller.Check());
  if (first > sent_) return InvalidArgument("the master has ", sent_, " nodes, not ", first);
  while (sent_ < first + nodes.size()) {
    if (!extension_.valid()) {
      const auto chunk = FirstChunk(nodes.subspan(sent_ - first));
      tf::ExtendSessionRequest request;
      request.set_session(handle_);
      request.set_version(version_);
      graph::EncodeNodes(chunk, *request.mutable_graph());
      HR_ASSIGN_OR_RETURN(rpc::Payload payload, Pack(request));
      extension_ = Start(target_, kExtendSession, std::move(payload), {closed_});
      sending_ = chunk.size();
    }
    while (extension_.wait_for(kSlice) != std::future_status::ready)
      HR_RETURN_IF_ERROR(caller.Check());
    HR_ASSIGN_OR_RETURN(const auto response,
                        Read<tf::ExtendSessionResponse>(caller.Take(extension_)));
    version_ = response.version();
    sent_ += sending_;
  }
  return closed_.status();
}

StatusOr<std::vector<Tensor>> Session::Run(const Feeds& feeds,
                                           const std::vector<std::string>& fetches,
                                           const std::vector<std::string>& targets,
                                           const Wait& wait) {
  tf::RunStepRequest request;
  request.set_session(handle_);
  request.set_errors_in_body(true);
  std::map<std::string, std::optional<Tensor>> values;
  for (const std::string& fetch : fetches) {
    if (values.emplace(fetch, std::nullopt).second) request.add_fetches(fetch);
  }
  for (const std::string& target : targets) request.add_targets(target);
  std::vector<NamedValue> named;
  for (const auto& [name, tensor] : feeds) named.push_back({name, tensor});
  HR_ASSIGN_OR_RETURN(
      const rpc::Payload payload,
      Caller(target_, wait, closed_).Call(kRunStep, Pack(request, kStepFeeds, named)));
  tf::RunStepResponse response;
  HR_ASSIGN_OR_RETURN(const std::vector<ReceivedValue> items,
                      Unpack(payload, response, kNamedFetches, HeapAllocator()));
  HR_RETURN_IF_ERROR(StatusIn(response));
  for (const auto& [name, value] : items) {
    HR_RETURN_IF_ERROR(WithContext(value.status(), name));
    if (!value->is_tensor())
      return InvalidArgument(Quoted(name), " is a variable's handle, and not its value");
    values[name] = value->tensor();
  }
  std::vector<Tensor> results;
  for (const std::string& fetch : fetches) {
    if (!values[fetch])
      return Error(StatusCode::kInternal, "the master has left out ", Quoted(fetch));
    results.push_back(*values[fetch]);
  }
  return results;
}

StatusOr<std::vector<std::string>> Session::Devices(const Wait& wait) {
  HR_ASSIGN_OR_RETURN(
      const auto response,
      Read<tf::DevicesResponse>(
          Caller(target_, wait, closed_).Call(kListDevices, AboutSession(handle_))));
  std::vector<std::string> names;
  for (const tf::Device& device : response.devices()) names.push_back(device.name());
  return names;
}

void Session::Close() {
  if (closed_.cancelled()) return;
  closed_.Cancel(Error(StatusCode::kCancelled, "the session is closed"));
  const Wait wait{kCloseTime};
  Caller(target_, wait).Call(kCloseSession, AboutSession(handle_)).IgnoreError();
}

}  // namespace headrace::session
