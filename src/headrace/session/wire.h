// What clients, masters and workers agree on.
#pragma once

#include "headrace/cluster/cluster_spec.h"
#include "headrace/proto/session.pb.h"
#include "headrace/rpc/credentials.h"
#include "headrace/rpc/tcp.h"
#include "headrace/session/tensor_message.h"

namespace headrace::session {

inline constexpr char kCreateSession[] = "/tensorflow.MasterService/CreateSession";
inline constexpr char kExtendSession[] = "/tensorflow.MasterService/ExtendSession";
inline constexpr char kRunStep[] = "/tensorflow.MasterService/RunStep";
inline constexpr char kPartialRunSetup[] = "/tensorflow.MasterService/PartialRunSetup";
inline constexpr char kCloseSession[] = "/tensorflow.MasterService/CloseSession";
inline constexpr char kListDevices[] = "/tensorflow.MasterService/ListDevices";
inline constexpr char kReset[] = "/tensorflow.MasterService/Reset";
inline constexpr char kMakeCallable[] = "/tensorflow.MasterService/MakeCallable";
inline constexpr char kRunCallable[] = "/tensorflow.MasterService/RunCallable";
inline constexpr char kReleaseCallable[] = "/tensorflow.MasterService/ReleaseCallable";

inline constexpr char kGetStatus[] = "/tensorflow.WorkerService/GetStatus";
inline constexpr char kCreateWorkerSession[] = "/tensorflow.WorkerService/CreateWorkerSession";
inline constexpr char kDeleteWorkerSession[] = "/tensorflow.WorkerService/DeleteWorkerSession";
inline constexpr char kRegisterGraph[] = "/tensorflow.WorkerService/RegisterGraph";
inline constexpr char kDeregisterGraph[] = "/tensorflow.WorkerService/DeregisterGraph";
inline constexpr char kRunGraph[] = "/tensorflow.WorkerService/RunGraph";
inline constexpr char kRecvTensor[] = "/tensorflow.WorkerService/RecvTensor";
inline constexpr char kCleanupGraph[] = "/tensorflow.WorkerService/CleanupGraph";
inline constexpr char kCleanupAll[] = "/tensorflow.WorkerService/CleanupAll";
inline constexpr char kLogging[] = "/tensorflow.WorkerService/Logging";

inline constexpr TensorField kStepFeeds = {2, true};
inline constexpr TensorField kGraphFeeds = {3, true};
inline constexpr TensorField kNamedFetches = {1, true};  // Of RunStep and RunGraph.
inline constexpr TensorField kCallableFeeds = {3, false};
inline constexpr TensorField kBareFetches = {1, false};  // Of RunCallable and RecvTensor.

// For the streams that carry those calls between our own processes. Borrows `allocator`.
rpc::TcpLoop::Service StreamService(const rpc::Credentials& credentials, Allocator& allocator);

// Without the grpc:// that it may start with.
std::string AddressOfTarget(std::string_view target);

StatusOr<ClusterSpec> DecodeCluster(const tf::Cluster& message);
void EncodeCluster(const std::map<std::string, ClusterSpec::Job>& jobs, tf::Cluster& message);

// Of a response that may have an error in its body.
template <typename Response>
Status StatusIn(const Response& response) {
  return Error(static_cast<StatusCode>(response.code()), response.message());
}

}  // namespace headrace::session
