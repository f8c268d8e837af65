#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <optional>

#include "headrace/rpc/grpc.h"
#include "headrace/rpc/grpc_call.h"
#include "headrace/rpc/token.h"

namespace headrace::rpc {
namespace {

// How long a stopping server lets the streams' last words drain.
constexpr std::chrono::milliseconds kShutdownGrace(100);

struct Incoming {
  std::string_view Metadata(const char* key) const {
    const auto found = context.client_metadata().find(key);
    if (found == context.client_metadata().end()) return {};
    return {found->second.data(), found->second.size()};
  }

  grpc::GenericServerContext context;
  grpc::GenericServerAsyncReaderWriter stream{&context};
};

class ServerCall final : public Call {
 public:
  ServerCall(CallLoop& loop, size_t frame_bytes_max) : Call(loop, frame_bytes_max) {}

  Incoming& incoming() { return *incoming_; }

  void Start(const Accept& accept) {
    // The call must not count as over if it is closed before its first read is pending.
    std::unique_lock lock(mutex());
    void* started = Pending([this](bool) { BeginTraffic(); });
    lock.unlock();
    EventsPtr events = accept(shared_from_this());
    lock.lock();
    SetEvents(std::move(events));
    lock.unlock();
    RunTag(started, true);
  }

  void Refuse(const Status& reason) {
    std::lock_guard lock(mutex());
    Ended(reason);
    Finish(reason);
  }

 private:
  void StartRead(grpc::ByteBuffer* message, void* tag) override {
    incoming_->stream.Read(message, tag);
  }
  void StartWrite(const grpc::ByteBuffer& message, void* tag) override {
    incoming_->stream.Write(message, tag);
  }
  void OnReadsEnded() override {
    Ended(Unavailable("the connection closed"));
    if (!finished_) Cancel();
  }
  void Finish(const Status& reason) override {
    if (writing()) return Cancel();  // A peer that has stopped reading must not delay this.
    finished_ = true;
    const grpc::Status status(static_cast<grpc::StatusCode>(reason.code()), Message(reason));
    incoming_->stream.Finish(status, Pending([](bool) {}));
  }
  void Cancel() override { incoming_->context.TryCancel(); }
  void Release() override { incoming_ = nullptr; }

  std::unique_ptr<Incoming> incoming_ = std::make_unique<Incoming>();
  bool finished_ = false;
};

class GrpcServer final : public Server {
 public:
  GrpcServer(Options options, Accept accept)
      : options_(std::move(options)), accept_(std::move(accept)) {}

  ~GrpcServer() override {
    if (!server_) return;
    {
      std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    std::thread shutdown(
        [this] { server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace); });
    loop_->CancelCalls();
    shutdown.join();
    loop_->Stop();
    server_ = nullptr;
  }

  Status Listen() {
    grpc::ServerBuilder builder;
    for (const auto& [name, value] : ChannelSettings()) builder.AddChannelArgument(name, value);
    int port = 0;
    builder.AddListeningPort(options_.address.ToString(), grpc::InsecureServerCredentials(), &port);
    builder.RegisterAsyncGenericService(&service_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (!server_) {
      return Error(StatusCode::kFailedPrecondition, "cannot listen on ",
                   options_.address.ToString(),
                   ": the port is in use, or the address is not this machine's");
    }
    options_.address.port = port;
    loop_.emplace(*queue_);
    AwaitCall();
    return {};
  }

  Address address() const override { return options_.address; }

 private:
  void AwaitCall() {
    std::lock_guard lock(mutex_);
    if (stopping_) return;
    auto call = std::make_shared<ServerCall>(*loop_, options_.frame_bytes_max);
    service_.RequestCall(&call->incoming().context, &call->incoming().stream, queue_.get(),
                         queue_.get(), Tag([this, call](bool ok) {
                           AwaitCall();
                           if (ok && loop_->Add(call)) Answer(*call);
                         }));
  }

  void Answer(ServerCall& call) {
    const Incoming& incoming = call.incoming();
    Status status =
        Admit(options_.token, incoming.Metadata(kTokenKey), incoming.Metadata(kVersionKey));
    if (status.ok() && incoming.context.method() != options_.method) {
      status = Error(StatusCode::kUnimplemented, "this is another kind of server: it offers ",
                     options_.method, ", not ", incoming.context.method());
    }
    status.ok() ? call.Start(accept_) : call.Refuse(status);
  }

  Options options_;
  Accept accept_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::optional<CallLoop> loop_;
  std::mutex mutex_;
  bool stopping_ = false;  // Guarded by mutex_.
};

}  // namespace

StatusOr<std::unique_ptr<Server>> Server::Start(Options options, Accept accept) {
  QuietenGrpc();
  auto server = std::make_unique<GrpcServer>(std::move(options), std::move(accept));
  HR_RETURN_IF_ERROR(server->Listen());
  return server;
}

}  // namespace headrace::rpc
