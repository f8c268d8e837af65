// Unary calls by gRPC, to other systems' servers. Each connection looks the name up anew.
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <netdb.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "headrace/base/thread_pool.h"
#include "headrace/rpc/grpc_support.h"
#include "headrace/rpc/socket.h"
#include "headrace/rpc/unary.h"

namespace headrace::rpc {
namespace {

// gRPC takes a list of one address family only, so IPv4 addresses are written as mapped IPv6 ones.
// gRPC can dial those even if the kernel has no IPv6.
std::string TargetOf(const SocketAddresses& resolved) {
  std::vector<std::string> texts;
  for (const std::string& bytes : resolved) {
    sockaddr_storage endpoint{};
    const socklen_t size = bytes.copy(reinterpret_cast<char*>(&endpoint), sizeof endpoint);
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{};
    ::getnameinfo(reinterpret_cast<sockaddr*>(&endpoint), size, host.data(), host.size(),
                  port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
    texts.push_back(absl::StrCat(endpoint.ss_family == AF_INET ? "[::ffff:" : "[",
                                 absl::StrReplaceAll(host.data(), {{"%", "%25"}}),
                                 "]:", port.data()));
  }
  return "ipv6:" + absl::StrJoin(texts, ",");
}

// Unencrypted if `tls` is null. If `resolved` is empty, gRPC looks the address up.
std::shared_ptr<grpc::Channel> MakeChannel(const std::string& address, const TlsPtr& tls,
                                           const SocketAddresses& resolved) {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : ChannelSettings()) arguments.SetInt(name, value);
  arguments.SetMaxReceiveMessageSize(-1);
  std::shared_ptr<grpc::ChannelCredentials> credentials = grpc::InsecureChannelCredentials();
  if (tls) {
    const Tls::Settings& ours = tls->settings();
    credentials = grpc::SslCredentials({ours.authorities, ours.key, ours.certificate});
    if (!ours.name.empty()) arguments.SetSslTargetNameOverride(ours.name);
  }
  if (resolved.empty())
    return grpc::CreateCustomChannel("dns:///" + address, credentials, arguments);
  // This is what the server's certificate is checked against.
  if (!tls || tls->settings().name.empty())
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, address);
  return grpc::CreateCustomChannel(TargetOf(resolved), credentials, arguments);
}

// gRPC gives Internal or Unknown for a stream that is cut off without a status, as a proxy or a
// dying peer leaves it. That is a lost connection like any other.
Status FromGrpc(const grpc::Status& status) {
  const std::string message = status.error_message();
  const bool is_cut =
      (status.error_code() == grpc::INTERNAL && message.starts_with("Received RST_STREAM")) ||
      (status.error_code() == grpc::UNKNOWN &&
       (message.starts_with("Stream removed") || message == "No status received"));
  return {is_cut ? StatusCode::kUnavailable : static_cast<StatusCode>(status.error_code()),
          message};
}

// gRPC's threads run while there is a channel. A child that is forked meanwhile has their state,
// but not them.
std::atomic<int> open_channels = 0;
std::atomic<pid_t> process_of_channels = 0;

// Destroying the last channel joins gRPC's callback threads, so that must not happen on one of
// them.
struct Connection {
  static inline thread_local bool runs_callbacks = false;

  Connection() {
    process_of_channels = ::getpid();
    ++open_channels;
  }
  ~Connection() {
    auto release = [last = std::move(channel)]() mutable {
      last = nullptr;
      --open_channels;
    };
    runs_callbacks ? std::thread(std::move(release)).detach() : release();
  }

  // A lost connection is replaced, because gRPC would redial the same IP addresses, with a back-off
  // that grows to two minutes.
  bool IsLost() const {
    if (!has_ended_a_call) return false;  // A new channel is idle too.
    const grpc_connectivity_state state = channel->GetState(/*try_to_connect=*/false);
    return state != GRPC_CHANNEL_READY && state != GRPC_CHANNEL_CONNECTING;
  }

  std::shared_ptr<grpc::Channel> channel;
  std::atomic<bool> has_ended_a_call = false;
};
using ConnectionPtr = std::shared_ptr<Connection>;

// One call, which may be cancelled before it has a connection.
class ClientCall : public std::enable_shared_from_this<ClientCall> {
 public:
  ClientCall(std::string method, Payload request, const CallOptions& options, Channel::Done done)
      : method_(std::move(method)),
        request_(ToMessage(std::move(request))),
        cancellation_(options.cancellation),
        done_(std::move(done)) {
    if (options.timeout) context_.set_deadline(std::chrono::system_clock::now() + *options.timeout);
  }

  void WatchCancellation() {
    guard_ = cancellation_.OnCancel([weak = weak_from_this()](const Status& reason) {
      const auto self = weak.lock();
      if (self) self->is_claimed_.exchange(true) ? self->context_.TryCancel() : self->done_(reason);
    });
  }

  void Start(const StatusOr<ConnectionPtr>& connection) {
    if (is_claimed_.exchange(true)) return;
    if (!connection.ok()) return done_(connection.status());
    connection_ = *connection;
    grpc::GenericStub(connection_->channel)
        .UnaryCall(&context_, method_, {}, &request_, &response_,
                   [self = shared_from_this()](const grpc::Status& status) { self->End(status); });
  }

 private:
  void End(const grpc::Status& status) {
    Connection::runs_callbacks = true;
    connection_->has_ended_a_call = true;
    if (status.ok()) return done_(ToPayload(response_));
    done_(cancellation_.cancelled() ? cancellation_.status() : FromGrpc(status));
  }

  ConnectionPtr connection_;  // It outlives the context, which has the channel too.
  grpc::ClientContext context_;
  const std::string method_;
  const grpc::ByteBuffer request_;
  grpc::ByteBuffer response_;
  const Cancellation cancellation_;
  const Channel::Done done_;
  std::atomic<bool> is_claimed_ = false;  // Set by Start or by cancellation, whichever is first.
  Cancellation::Guard guard_;
};

class GrpcChannel final : public Channel, public std::enable_shared_from_this<GrpcChannel> {
 public:
  GrpcChannel(Address address, TlsPtr tls) : address_(std::move(address)), tls_(std::move(tls)) {}

  void Call(const std::string& method, Payload request, const CallOptions& options,
            Done done) override {
    if (open_channels > 0 && process_of_channels != ::getpid()) {
      return done(InvalidArgument(
          "this process was forked while a session with a stock server was open, which gRPC does "
          "not survive; close that session first, or start processes with the \"spawn\" method"));
    }
    const auto call =
        std::make_shared<ClientCall>(method, std::move(request), options, std::move(done));
    call->WatchCancellation();
    std::unique_lock lock(mutex_);
    const ConnectionPtr connection = connection_;
    if (connection && !connection->IsLost()) {
      lock.unlock();
      return call->Start(connection);
    }
    connection_ = nullptr;
    waiting_.push_back(call);
    const bool is_first = waiting_.size() == 1;
    lock.unlock();
    if (!is_first) return;
    if (IsNumeric(address_)) return Connect();
    // The system's lookup cannot be stopped, so nothing waits for it.
    NamedThread("headrace-lookup", [self = shared_from_this()] { self->Connect(); }).detach();
  }

 private:
  void Connect() {
    const StatusOr<ConnectionPtr> connection = MakeConnection();
    std::unique_lock lock(mutex_);
    connection_ = connection.value_or(nullptr);
    const auto calls = std::exchange(waiting_, {});
    lock.unlock();
    for (const auto& call : calls) call->Start(connection);
  }

  StatusOr<ConnectionPtr> MakeConnection() const {
    HR_ASSIGN_OR_RETURN(const SocketAddresses resolved,
                        IsNumeric(address_) ? SocketAddresses() : Resolve(address_));
    auto connection = std::make_shared<Connection>();
    connection->channel = MakeChannel(address_.ToString(), tls_, resolved);
    return connection;
  }

  const Address address_;
  const TlsPtr tls_;
  std::mutex mutex_;  // Guards all below.
  ConnectionPtr connection_;
  std::vector<std::shared_ptr<ClientCall>> waiting_;  // For a lookup.
};

}  // namespace

ChannelPtr Channel::Open(const Address& address, const TlsPtr& tls) {
  DisableGrpcLog();
  return std::make_shared<GrpcChannel>(address, tls);
}

}  // namespace headrace::rpc
