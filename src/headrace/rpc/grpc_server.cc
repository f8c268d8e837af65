// Unary calls by gRPC, from other systems' clients.
#include <fcntl.h>
#include <grpc/grpc_security_constants.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>

#include "headrace/base/log.h"
#include "headrace/base/thread_pool.h"
#include "headrace/io/utf8.h"
#include "headrace/rpc/grpc_support.h"
#include "headrace/rpc/handshake.h"
#include "headrace/rpc/socket.h"
#include "headrace/rpc/tls.h"
#include "headrace/rpc/trust.h"
#include "headrace/rpc/unary.h"

namespace headrace::rpc {
namespace {

using WallClock = std::chrono::system_clock;
using Completion = std::function<void(bool)>;

// How long a stopping server lets its last answers drain.
constexpr std::chrono::milliseconds kShutdownGrace(200);
// The first release spoke its own protocols over gRPC, with this among the metadata.
constexpr char kFirstReleaseKey[] = "headrace-version";

// For a completion queue: `then` runs once, with whether the operation succeeded.
void* Tag(Completion then) { return new Completion(std::move(then)); }

void RunTag(void* tag, bool ok) {
  (*std::unique_ptr<Completion>(static_cast<Completion*>(tag)))(ok);
}

grpc::Status ToGrpc(const Status& status) {
  // Statuses travel in a header, and callers refuse headers of more than 8 KiB, escapes included.
  constexpr size_t kStatusBytesMax = 2000;
  return {static_cast<grpc::StatusCode>(status.code()),
          Utf8Prefix(Message(status), kStatusBytesMax)};
}

struct Counts {
  std::atomic<int> open = 0;
  std::atomic<int> answering = 0;
};

// gRPC's objects for one call, which must not outlive the server.
struct Incoming {
  static std::shared_ptr<Incoming> Make(const std::shared_ptr<Counts>& counts) {
    ++counts->open;
    return {new Incoming, [counts](Incoming* incoming) {
              delete incoming;
              if (--counts->open == 0) counts->open.notify_all();
            }};
  }

  grpc::GenericServerContext context;
  grpc::GenericServerAsyncReaderWriter stream{&context};
  Cancellation cancellation;
};

class ServerCall final : public UnaryCall, public std::enable_shared_from_this<ServerCall> {
 public:
  ServerCall(std::shared_ptr<Incoming> incoming, std::shared_ptr<Counts> counts)
      : UnaryCall(incoming->context.method(), {}, /*has_token=*/false, incoming->cancellation),
        peer_(incoming->context.peer()),
        incoming_(std::move(incoming)),
        counts_(std::move(counts)) {
    const WallClock::time_point deadline = incoming_->context.deadline();
    if (deadline != WallClock::time_point::max()) timeout_ = deadline - WallClock::now();
  }
  ~ServerCall() override {
    if (incoming_) Fail(Unavailable("the server is stopping"), {});
  }

  void Begin(UnaryService& service) {
    incoming_->stream.Read(&message_, Tag([this, self = shared_from_this(), &service](bool ok) {
      if (!ok) {  // gRPC does not say why.
        return Fail(InvalidArgument("the request is missing or too large"),
                    service.TrailersOfRefusal());
      }
      request_ = ToPayload(message_);
      service.OnCall(self);
    }));
  }

  std::string host() const override { return HostOfPeer(peer_); }
  std::string connection() const override { return peer_; }

  void Answer(Payload response) override {
    Incoming& incoming = *incoming_;
    incoming.stream.WriteAndFinish(ToMessage(std::move(response)), {}, grpc::Status::OK, LastTag());
  }
  void Fail(const Status& status, const Trailers& trailers) override {
    Incoming& incoming = *incoming_;
    for (const auto& [key, value] : trailers) incoming.context.AddTrailingMetadata(key, value);
    incoming.stream.Finish(ToGrpc(status), LastTag());
  }

 private:
  void* LastTag() {
    ++counts_->answering;
    return Tag([incoming = std::move(incoming_), counts = counts_](bool) { --counts->answering; });
  }

  const std::string peer_;
  std::shared_ptr<Incoming> incoming_;  // Null once it is answered.
  const std::shared_ptr<Counts> counts_;
  grpc::ByteBuffer message_;
};

bool IsEncrypted(const grpc::ServerContextBase& call) {
  const auto info = call.auth_context();
  if (!info) return false;
  const auto kinds = info->FindPropertyValues(GRPC_TRANSPORT_SECURITY_TYPE_PROPERTY_NAME);
  return kinds.size() == 1 && kinds[0] == GRPC_SSL_TRANSPORT_SECURITY_TYPE;
}

// Hands connections to gRPC, and decides who may call and whether without TLS. Stock clients have
// no TLS, so a server that has it still accepts plaintext from trusted networks, unless it demands
// client certificates. Thread-safe.
class GrpcAcceptor {
 public:
  GrpcAcceptor(Trust trust, TlsPtr tls) : trust_(std::move(trust)), tls_(std::move(tls)) {}

  // Makes the server take its connections from Adopt.
  void Attach(grpc::ServerBuilder& builder) {
    const auto add = [&](std::shared_ptr<grpc::ServerCredentials> credentials) {
      return builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
          std::move(credentials));
    };
    clear_ = add(grpc::InsecureServerCredentials());
    // The listener reports a missing certificate.
    if (!tls_ || !tls_->CheckCanServe().ok()) return;
    grpc::SslServerCredentialsOptions options(
        tls_->mutual() ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                       : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
    options.pem_root_certs = tls_->settings().authorities;
    options.pem_key_cert_pairs = {{tls_->settings().key, tls_->settings().certificate}};
    encrypted_ = add(grpc::SslServerCredentials(options));
  }

  void Adopt(PendingConnection connection) {
    const bool is_clear = connection.tls_hello.empty();
    if (tls_ && is_clear && !trust_.Contains(HostOfSocket(connection.socket.get()))) {
      return LogRefusal(connection.socket.get(),
                        Message(TlsNeeded()) + ", or --trust it if it is a stock client");
    }
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
    if (!is_clear)
      parameters.read_buffer = ToMessage({Buffer::Adopt(std::move(connection.tls_hello))});
    const auto& acceptor = is_clear ? clear_ : encrypted_;
    if (!acceptor) return;
    parameters.fd = connection.socket.Release();
    acceptor->HandleNewConnection(&parameters);
  }

  // Checks the caller of a stock protocol, which carries no token.
  Status Admit(const grpc::ServerContextBase& call) {
    Status status = trust_.Admit(HostOfPeer(call.peer()));
    if (status.ok() && tls_ && !IsEncrypted(call)) {
      if (tls_->mutual()) {
        status =
            Error(StatusCode::kPermissionDenied,
                  "the server demands TLS and a certificate even of trusted callers; for a stock "
                  "client that has no TLS, start it without --tls-mutual (HEADRACE_TLS_MUTUAL)");
      } else if (!warned_of_clear_.exchange(true)) {
        Log(LogLevel::kWarning, "the traffic of the stock client at " + HostOfPeer(call.peer()) +
                                    " is not encrypted; --trust allows that");
      }
    }
    if (!status.ok() && !warned_of_refusal_.exchange(true))
      Log(LogLevel::kWarning, Message(status));
    return status;
  }

 private:
  const Trust trust_;
  const TlsPtr tls_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> clear_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> encrypted_;
  std::atomic<bool> warned_of_refusal_ = false;
  std::atomic<bool> warned_of_clear_ = false;
};

class GrpcServer final : public UnaryServer {
 public:
  GrpcServer(StockService stock, TlsPtr tls)
      : stock_(std::move(stock)), acceptor_(stock_.trust, std::move(tls)) {
    grpc::ServerBuilder builder;
    for (const auto& [name, value] : ChannelSettings()) builder.AddChannelArgument(name, value);
    if (stock_.pings_callers) {
      builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
      builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
    }
    builder.SetMaxReceiveMessageSize(static_cast<int>(stock_.request_bytes_max));
    acceptor_.Attach(builder);
    builder.RegisterAsyncGenericService(&service_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    for (int i = std::clamp(AvailableCpus() / 4, 1, 8); i > 0; --i) {
      threads_.push_back(NamedThread("headrace-grpc", [this] {
        void* tag = nullptr;
        bool ok = false;
        while (queue_->Next(&tag, &ok)) RunTag(tag, ok);
      }));
    }
    AwaitCall();
  }

  ~GrpcServer() override {
    {
      std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    server_->Shutdown(WallClock::now() + kShutdownGrace);
    while (const int open = counts_->open) counts_->open.wait(open);
    queue_->Shutdown();
    for (std::thread& thread : threads_) thread.join();
    server_ = nullptr;
  }

  void Adopt(PendingConnection connection) override {
    {
      std::lock_guard lock(mutex_);
      sockets_[connection.socket.get()] = InodeOf(connection.socket.get());
    }
    acceptor_.Adopt(std::move(connection));
  }

  void HangUp() override {
    std::lock_guard lock(mutex_);
    for (const auto& [number, inode] : sockets_) {
      // gRPC may have closed the socket, and another file may have its descriptor by now.
      const FileDescriptor copy(::fcntl(number, F_DUPFD_CLOEXEC, 0));
      if (InodeOf(copy.get()) == inode) ::shutdown(copy.get(), SHUT_RDWR);
    }
  }

  bool answering() const override { return counts_->answering > 0; }

 private:
  static std::optional<ino_t> InodeOf(int socket) {
    struct stat info{};
    if (::fstat(socket, &info) != 0 || !S_ISSOCK(info.st_mode)) return std::nullopt;
    return info.st_ino;
  }

  void AwaitCall() {
    std::lock_guard lock(mutex_);
    if (stopping_) return;
    const std::shared_ptr<Incoming> incoming = Incoming::Make(counts_);
    void* on_over = Tag([incoming](bool has_begun) {
      if (has_begun && incoming->context.IsCancelled()) incoming->cancellation.Cancel(CallerGone());
    });
    incoming->context.AsyncNotifyWhenDone(on_over);
    service_.RequestCall(&incoming->context, &incoming->stream, queue_.get(), queue_.get(),
                         Tag([this, incoming, on_over](bool ok) {
                           AwaitCall();
                           // gRPC never gives back the tag of a call that did not begin.
                           ok ? Route(incoming) : RunTag(on_over, false);
                         }));
  }

  void Route(const std::shared_ptr<Incoming>& incoming) {
    const Status status = Admit(incoming->context);
    const auto call = std::make_shared<ServerCall>(incoming, counts_);
    UnaryService& service = *stock_.service;
    status.ok() ? call->Begin(service) : call->Fail(status, service.TrailersOfRefusal());
  }

  Status Admit(const grpc::GenericServerContext& call) {
    if (call.client_metadata().contains(kFirstReleaseKey)) {
      return ReleasesDiffer(Release::Ours(), Release::First());
    }
    if (!call.method().starts_with(stock_.method_prefix)) return AnotherKind();
    return acceptor_.Admit(call);
  }

  const StockService stock_;
  GrpcAcceptor acceptor_;
  const std::shared_ptr<Counts> counts_ = std::make_shared<Counts>();
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::thread> threads_;
  std::mutex mutex_;  // Guards all below.
  bool stopping_ = false;
  std::map<int, std::optional<ino_t>> sockets_;  // By descriptor.
};

}  // namespace

std::unique_ptr<UnaryServer> UnaryServer::Start(StockService stock, TlsPtr tls) {
  DisableGrpcLog();
  return std::make_unique<GrpcServer>(std::move(stock), std::move(tls));
}

}  // namespace headrace::rpc
