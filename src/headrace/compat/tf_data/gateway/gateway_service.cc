// Runs a Gateway on the dispatcher's loop, with a journal.
#include "headrace/base/log.h"
#include "headrace/compat/tf_data/gateway/adapters.h"
#include "headrace/compat/tf_data/gateway/gateway.h"
#include "headrace/journal/committer.h"
#include "headrace/journal/journal.h"
#include "headrace/service/event_loop.h"

namespace headrace::compat::tf_data {
namespace {

constexpr int64_t kProtocolVersion = 9;
// The limit on registrations that wait to be checked.
constexpr size_t kQueuedBytesMax = 2 * kDatasetBytesMax;

using Response = StatusOr<std::string>;

// For stock_data::Number and Flag.
template <typename Message>
std::string ResponseOf(auto value) {
  Message message;
  message.set_value(value);
  return message.SerializeAsString();
}

class GatewayService final : public service::DispatcherAdapter, private rpc::UnaryService {
 public:
  GatewayService(const GatewayOptions& options, DispatcherAccess access, Environment& environment)
      : options_(options), access_(std::move(access)), environment_(environment) {
    options_.journals = access_.open_journal && !access_.trust.empty();
  }

  rpc::StockService stock_service() override {
    return {this, kMethodPrefix, access_.trust, access_.trust.empty() ? 0 : kDatasetBytesMax};
  }

  Status Start(service::EventLoop& loop, service::WorkerPool& pool) override {
    loop_ = &loop;
    pool_ = &pool;
    to_loop_ = loop.Poster();
    gateway_.emplace(options_, pool, environment_.NewSeed());
    if (!access_.trust.empty()) inspector_.emplace("headrace-import", 1, environment_);
    if (!options_.journals) return {};
    HR_ASSIGN_OR_RETURN(auto journal, access_.open_journal());
    const std::string name = journal->Name();
    committer_.emplace(std::move(journal),
                       Committer::Options{[this] { return gateway_->Snapshot(); }}, environment_);
    return committer_->Recover([&](const Records& records) {
      return WithContext(gateway_->Recover(records, environment_.Now()), name + " is damaged");
    });
  }

  void Stop() override {
    inspector_.reset();
    committer_.reset();
    gateway_.reset();
  }

  void OnTick(TimePoint now) override {
    gateway_->OnTick(now);
    Execute();
  }

  Jobs CountJobs() const override { return gateway_->CountJobs(); }
  void Describe(v1::PoolStatus& status) const override { gateway_->Describe(status); }

  void OnPacket(service::LinkId link, service::WorkerId worker, service::Packet packet) override {
    gateway::AdapterMessage message;
    gateway::AdapterMessage reply;
    const bool parsed = message.ParseFromString(packet.header.adapter());
    if (parsed && message.has_report() && worker != service::WorkerId::kNone) {
      *reply.mutable_ack() = gateway_->OnReport(worker, message.report());
      const auto returns = [](const auto& changes) { return !changes.returned().empty(); };
      if (std::ranges::any_of(message.report().changes(), returns)) {
        return Execute([this, link, answer = ToPacket(reply)] { loop_->Send(link, answer); });
      }
      loop_->Send(link, ToPacket(reply));
      return Execute();
    }
    Status status = InvalidArgument("the dispatcher did not expect this message");
    if (parsed && message.has_publish())
      status = Publish(message.publish(), std::move(packet.elements));
    *reply.mutable_published() = service::ToFault(status);
    Execute([this, link, answer = ToPacket(reply)] { loop_->Send(link, answer); });
  }

 private:
  void OnCall(rpc::UnaryCallPtr call) override {
    to_loop_([this, call = std::move(call)] {
      if (!call->method().starts_with(kDispatcherPrefix)) {
        return Reply(call, Error(StatusCode::kUnimplemented, "this is a dispatcher, not a worker"));
      }
      const std::string method = call->method().substr(kDispatcherPrefix.size());
      method == "GetOrRegisterDataset" ? Register(call) : Reply(call, Handle(method, *call));
    });
  }

  Response Handle(const std::string& method, const rpc::UnaryCall& call) {
    const TimePoint now = loop_->Now();
    if (method == "ClientHeartbeat") {
      HR_ASSIGN_OR_RETURN(const auto request, RequestOf<stock_data::HeartbeatRequest>(call));
      HR_ASSIGN_OR_RETURN(const auto response, gateway_->OnHeartbeat(request, now));
      return response.SerializeAsString();
    }
    if (method == "GetVersion") return ResponseOf<stock_data::Number>(kProtocolVersion);
    if (method == "GetDataServiceConfig") {
      // Any mode with colocated workers makes a client look for them in its own process.
      stock_data::ConfigResponse response;
      response.mutable_config()->set_deployment(stock_data::ConfigResponse::Config::REMOTE);
      return response.SerializeAsString();
    }
    if (method == "GetDataServiceMetadata") {
      HR_ASSIGN_OR_RETURN(const auto request, RequestOf<stock_data::DatasetName>(call));
      HR_ASSIGN_OR_RETURN(const Dataset* dataset, gateway_->catalog().Find(request.name(), now));
      // The client uses this setting, whatever it registered. Workers never compress.
      stock_data::MetadataResponse response;
      *response.mutable_metadata() = dataset->record.metadata();
      response.mutable_metadata()->set_compression(stock_data::Metadata::NONE);
      return response.SerializeAsString();
    }
    if (method == "DisableCompressionAtRuntime") return ResponseOf<stock_data::Flag>(true);
    if (method == "GetOrCreateJob") {
      HR_ASSIGN_OR_RETURN(const auto request, RequestOf<stock_data::JobRequest>(call));
      HR_ASSIGN_OR_RETURN(const int64_t job, gateway_->OpenJob(request, now));
      return ResponseOf<stock_data::Number>(job);
    }
    if (method == "GetOrCreateIteration") {
      HR_ASSIGN_OR_RETURN(const auto request, RequestOf<stock_data::IterationRequest>(call));
      HR_ASSIGN_OR_RETURN(const int64_t client, gateway_->Join(request, now));
      return ResponseOf<stock_data::Number>(client);
    }
    if (method == "MaybeRemoveTask") {
      HR_ASSIGN_OR_RETURN(const auto request, RequestOf<stock_data::RemovalRequest>(call));
      return ResponseOf<stock_data::Flag>(gateway_->OnRemoval(request));
    }
    if (method == "ReleaseIterationClient") {
      HR_ASSIGN_OR_RETURN(const auto request, RequestOf<stock_data::Number>(call));
      gateway_->Release(request.value(), now);
      return std::string();
    }
    return Error(StatusCode::kUnimplemented, "Headrace serves the clients of tf.data service, but ",
                 "not its workers or snapshots, and has no ", Quoted(method));
  }

  // Checks the graph on another thread, since that is slow and the loop must answer heartbeats.
  void Register(const rpc::UnaryCallPtr& call) {
    const size_t bytes = rpc::SizeOf(call->request());
    if (queued_bytes_ + bytes > kQueuedBytesMax) {
      return call->Fail(Unavailable("other datasets are being checked"), {});
    }
    queued_bytes_ += bytes;
    inspector_->Post([this, call, bytes] {
      to_loop_([this, call, bytes, dataset = Import(*call)]() mutable {
        queued_bytes_ -= bytes;
        Reply(call, dataset.ok() ? Add(*std::move(dataset)) : dataset.status());
      });
    });
  }

  StatusOr<Dataset> Import(const rpc::UnaryCall& call) const {
    HR_RETURN_IF_ERROR(call.cancellation().status());
    try {
      HR_ASSIGN_OR_RETURN(auto request,
                          RequestOf<stock_data::RegisterRequest>(call, kDatasetBytesMax));
      return Dataset::Import(std::move(request), access_.files ? &*access_.files : nullptr);
    } catch (const std::bad_alloc&) {
      return Error(StatusCode::kResourceExhausted, "the dispatcher ran out of memory");
    }
  }

  Response Add(Dataset dataset) {
    stock_data::DatasetName response;
    HR_ASSIGN_OR_RETURN(*response.mutable_name(),
                        gateway_->catalog().Register(std::move(dataset), loop_->Now()));
    return response.SerializeAsString();
  }

  Status Publish(const gateway::Dataset& record, std::vector<Element> constants) {
    if (access_.trust.empty()) {
      return InvalidArgument(
          "the dispatcher admits no TensorFlow client; start it, and its workers, with "
          "--trust and the clients' network");
    }
    HR_ASSIGN_OR_RETURN(Dataset dataset, Dataset::Publish(record, std::move(constants)));
    return gateway_->catalog().Replace(std::move(dataset), loop_->Now());
  }

  void Reply(const rpc::UnaryCallPtr& call, Response response) {
    Execute([call, response = std::move(response)] {
      if (!response.ok()) return call->Fail(NonRetryable(response.status()), {});
      call->Answer(rpc::PayloadOf(*response));
    });
  }

  // Once all changes so far are durable, sends the assignments and then calls `answer`.
  void Execute(std::function<void()> answer = nullptr) {
    Changes changes = gateway_->TakeChanges();
    for (const std::string& line : changes.log) Log(LogLevel::kInfo, line);
    if (changes.journal.empty() && changes.send.empty() && !answer) return;
    service::Effects effects;
    for (auto& [id, packet] : changes.send) {
      if (const service::WorkerPool::Worker* worker = pool_->Find(id)) {
        effects.Send(worker->link) = std::move(packet);
      }
    }
    auto finish = [this, effects = std::move(effects),
                   answer = std::move(answer)](const Status& status) {
      if (!status.ok()) return to_loop_([this, status] { Fail(status); });
      loop_->Apply(effects);
      if (answer) answer();
    };
    committer_ ? committer_->Commit(std::move(changes.journal), std::move(finish)) : finish({});
  }

  void Fail(const Status& status) {
    if (access_.on_failure) std::exchange(access_.on_failure, nullptr)(status);
  }

  GatewayOptions options_;
  DispatcherAccess access_;
  Environment& environment_;
  service::EventLoop* loop_ = nullptr;
  std::function<void(std::function<void()>)> to_loop_;
  // Only the loop's thread uses the rest.
  service::WorkerPool* pool_ = nullptr;
  std::optional<Gateway> gateway_;
  std::optional<Committer> committer_;
  std::optional<ThreadPool> inspector_;
  size_t queued_bytes_ = 0;
};

}  // namespace

std::unique_ptr<service::DispatcherAdapter> MakeDispatcherAdapter(const GatewayOptions& options,
                                                                  DispatcherAccess access,
                                                                  Environment& environment) {
  return std::make_unique<GatewayService>(options, std::move(access), environment);
}

StatusOr<std::unique_ptr<Journal>> OpenGatewayJournal(const std::string& folder,
                                                      const rpc::Token& token) {
  HR_ASSIGN_OR_RETURN(const std::string secret, token.Sign({"journal"}));
  return OpenEncryptedJournal(folder, "tf-data", kJournalVersion, secret, UpgradeJournal);
}

}  // namespace headrace::compat::tf_data
