#include <grpcpp/create_channel.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <atomic>

#include "headrace/base/log.h"
#include "headrace/rpc/grpc_call.h"
#include "headrace/rpc/unary.h"

namespace headrace::rpc {
namespace {

using WallClock = std::chrono::system_clock;

constexpr std::chrono::milliseconds kShutdownGrace(200);
// Statuses travel in a header, and callers refuse headers of more than 8 KiB, escapes included.
constexpr size_t kStatusBytesMax = 2000;

grpc::ByteBuffer ToMessage(const std::string& bytes) {
  const grpc::Slice slice(bytes);
  return {&slice, 1};
}

std::string ToBytes(grpc::ByteBuffer& message) {
  std::vector<grpc::Slice> slices;
  std::string bytes;
  if (!message.Dump(&slices).ok()) return bytes;
  for (const grpc::Slice& slice : slices) bytes.append(slice.begin(), slice.end());
  message.Clear();
  return bytes;
}

// It keeps itself alive until gRPC is done with it.
class ServerCall final : public UnaryCall, public grpc::ServerGenericBidiReactor {
 public:
  static ServerCall* Make(grpc::GenericCallbackServerContext& context, UnaryService& service) {
    auto call = std::make_shared<ServerCall>(context, service);
    call->self_ = call;
    return call.get();
  }

  ServerCall(grpc::GenericCallbackServerContext& context, UnaryService& service)
      : context_(context), service_(service), method_(context.method()), peer_(context.peer()) {
    if (context.deadline() != WallClock::time_point::max()) {
      timeout_ = context.deadline() - WallClock::now();
    }
  }

  void Begin() { StartRead(&message_); }

  const std::string& method() const override { return method_; }
  const std::string& request() const override { return request_; }
  std::string host() const override { return HostOfPeer(peer_); }
  std::optional<Duration> timeout() const override { return timeout_; }
  bool cancelled() const override { return cancelled_; }

  void Answer(const std::string& response) override {
    message_ = ToMessage(response);
    StartWriteAndFinish(&message_, {}, grpc::Status::OK);
  }
  void Fail(const Status& status, const Trailers& trailers) override {
    for (const auto& [key, value] : trailers) context_.AddTrailingMetadata(key, value);
    Finish(
        {static_cast<grpc::StatusCode>(status.code()), Message(status).substr(0, kStatusBytesMax)});
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return Fail(InvalidArgument("the request is missing"), service_.TrailersOfRefusal());
    request_ = ToBytes(message_);
    service_.OnCall(self_);
  }
  void OnCancel() override {
    cancelled_ = true;
    service_.OnCancel(self_);
  }
  void OnDone() override { const auto last = std::move(self_); }

  grpc::GenericCallbackServerContext& context_;
  UnaryService& service_;
  std::string method_;
  std::string peer_;
  std::optional<Duration> timeout_;
  grpc::ByteBuffer message_;
  std::string request_;
  std::atomic<bool> cancelled_ = false;
  std::shared_ptr<ServerCall> self_;
};

class GrpcUnaryServer final : public UnaryServer, private grpc::CallbackGenericService {
 public:
  GrpcUnaryServer(UnaryService& service, Trust trust, size_t request_bytes_max)
      : service_(service), trust_(std::move(trust)) {
    grpc::ServerBuilder builder;
    std::map<std::string, int> settings = ChannelSettings();
    settings.erase(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH);
    // A caller that is merely frozen would take a dropped connection for the end of its job.
    settings.erase(GRPC_ARG_KEEPALIVE_TIME_MS);
    for (const auto& [name, value] : settings) builder.AddChannelArgument(name, value);
    builder.SetMaxReceiveMessageSize(static_cast<int>(request_bytes_max));
    builder.RegisterCallbackGenericService(this);
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        grpc::InsecureServerCredentials());
    server_ = builder.BuildAndStart();
  }
  ~GrpcUnaryServer() override { server_->Shutdown(WallClock::now() + kShutdownGrace); }

  void Adopt(FileDescriptor connection) override {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
    parameters.fd = connection.Release();
    acceptor_->HandleNewConnection(&parameters);
  }

 private:
  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    ServerCall* call = ServerCall::Make(*context, service_);
    Status status = trust_.Admit(context->peer());
    if (context->client_metadata().contains(kVersionKey)) {
      status = Error(StatusCode::kUnimplemented, "this is another kind of server");
    } else if (!status.ok() && !warned_.exchange(true)) {
      Log(LogLevel::kWarning, Message(status));
    }
    status.ok() ? call->Begin() : call->Fail(status, service_.TrailersOfRefusal());
    return call;
  }

  UnaryService& service_;
  Trust trust_;
  std::atomic<bool> warned_ = false;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
};

class GrpcChannel final : public Channel {
 public:
  explicit GrpcChannel(std::shared_ptr<grpc::Channel> channel) : stub_(std::move(channel)) {}

  void Call(const std::string& method, const std::string& request, Duration timeout,
            Done done) override {
    struct Exchange {
      grpc::ClientContext context;
      grpc::ByteBuffer request;
      grpc::ByteBuffer response;
    };
    auto call = std::make_shared<Exchange>();
    call->request = ToMessage(request);
    call->context.set_deadline(WallClock::now() + timeout);
    stub_.UnaryCall(
        &call->context, method, {}, &call->request, &call->response,
        [call, done = std::move(done)](const grpc::Status& status) {
          if (status.ok()) return done(ToBytes(call->response));
          done(Error(static_cast<StatusCode>(status.error_code()), status.error_message()));
        });
  }

 private:
  grpc::GenericStub stub_;
};

}  // namespace

std::unique_ptr<UnaryServer> UnaryServer::Start(UnaryService& service, Trust trust,
                                                size_t request_bytes_max) {
  QuietenGrpc();
  return std::make_unique<GrpcUnaryServer>(service, std::move(trust), request_bytes_max);
}

std::shared_ptr<Channel> Channel::Open(const Address& address) {
  QuietenGrpc();
  grpc::ChannelArguments arguments;
  std::map<std::string, int> settings = ChannelSettings();
  settings[GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH] = -1;
  // Other systems' servers close a connection that pings them often.
  settings.erase(GRPC_ARG_KEEPALIVE_TIME_MS);
  for (const auto& [name, value] : settings) arguments.SetInt(name, value);
  return std::make_shared<GrpcChannel>(grpc::CreateCustomChannel(
      "dns:///" + address.ToString(), grpc::InsecureChannelCredentials(), arguments));
}

}  // namespace headrace::rpc
