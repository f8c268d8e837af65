#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "blocking.h"
#include "graphs.h"
#include "headrace/graph/builder.h"
#include "headrace/session/client.h"
#include "headrace/session/server.h"
#include "threads.h"

namespace headrace::python {
namespace {

using namespace nb::literals;
using Names = std::vector<std::string>;
using NativeSession = session::Session;

// No address means this process, where a graph may use whatever files its author may.
StatusOr<session::Target> Reach(const std::string& address, const rpc::Credentials& credentials) {
  if (!address.empty()) return session::Connect(address, credentials);
  HR_ASSIGN_OR_RETURN(DataRoot files, DataRoot::Open("/"));
  return session::Server::InProcess({.files = std::move(files), .session_timeout = {}});
}

class Session {
 public:
  Session(const std::string& address, const rpc::Credentials& credentials, graph::Builder builder,
          const std::optional<ClusterSpec>& cluster, const Names& device_filters,
          std::optional<bool> isolate, bool soft_placement, Timeout seconds)
      : builder_(std::move(builder)),
        open_(
            Open(address, credentials, {cluster, device_filters, isolate, soft_placement}, seconds),
            "a Session") {}

  nb::list Run(const nb::dict& arrays, const Names& fetches, const Names& targets,
               Timeout seconds) {
    NativeSession::Feeds feeds;
    for (const auto& [name, array] : arrays) {
      feeds.emplace_back(nb::cast<std::string>(name), GraphTensor(array));
    }
    // A copy, since other threads may add to the graph once the GIL is released.
    const size_t first = sent_;
    const auto unsent = builder_.graph().nodes().subspan(first);
    const std::vector<graph::Node> nodes(unsent.begin(), unsent.end());
    const auto results =
        Call(seconds, [&](NativeSession& native, Wait wait) -> StatusOr<std::vector<Tensor>> {
          if (!nodes.empty()) {
            const TimePoint start = Clock::now();
            HR_RETURN_IF_ERROR(native.Extend(nodes, wait, first));
            if (wait.timeout) wait.timeout = std::max(*wait.timeout - (Clock::now() - start), {});
          }
          return native.Run(feeds, fetches, targets, wait);
        });
    sent_ = std::max(sent_, first + nodes.size());
    nb::list values;
    for (const Tensor& result : *results) values.append(ArrayFromTensor(result));
    return values;
  }

  Names Devices(Timeout seconds) {
    return *Call(seconds,
                 [](NativeSession& native, const Wait& wait) { return native.Devices(wait); });
  }

  void Close() {
    std::shared_ptr<NativeSession> native = std::move(open_->native);
    WithoutGil([&] {
      if (native) native->Close();
      callers_.AwaitNone();
      native.reset();
    });
  }

 private:
  // Closing lets go of the session, and so of its connection or its server's threads.
  struct Slot {
    std::shared_ptr<NativeSession> native;
  };

  static std::unique_ptr<Slot> Open(const std::string& address, const rpc::Credentials& credentials,
                                    const NativeSession::Options& options, Timeout seconds) {
    const auto open = [&](const Wait& wait) -> StatusOr<std::unique_ptr<NativeSession>> {
      HR_ASSIGN_OR_RETURN(session::Target target, Reach(address, credentials));
      return NativeSession::Open(std::move(target), options, wait);
    };
    return std::make_unique<Slot>(Slot{*Block(seconds, GraphException, open)});
  }

  template <typename Body>
  std::invoke_result_t<Body, NativeSession&, Wait> Call(Timeout seconds, Body body) {
    const Callers::Inside inside(callers_);
    const std::shared_ptr<NativeSession> native = open_->native;
    if (!native) Check(Error(StatusCode::kCancelled, "the session is closed"));
    return Block(seconds, GraphException, [&](const Wait& wait) { return body(*native, wait); });
  }

  // The GIL guards these three.
  graph::Builder builder_;
  Unforkable<Slot> open_;
  size_t sent_ = 0;  // The master has at least this many nodes.
  Callers callers_;
};

void Reset(const std::string& address, const rpc::Credentials& credentials, Timeout seconds) {
  Block(seconds, GraphException, [&](const Wait& wait) -> Status {
    HR_ASSIGN_OR_RETURN(const session::Target target, session::Connect(address, credentials));
    return NativeSession::Reset(target, {}, wait);
  }).IgnoreError();
}

}  // namespace

void BindSession(nb::module_& module) {
  const auto timeout = "timeout"_a.none();
  nb::class_<Session>(module, "Session")
      .def(nb::init<const std::string&, const rpc::Credentials&, graph::Builder,
                    const std::optional<ClusterSpec>&, const Names&, std::optional<bool>, bool,
                    Timeout>(),
           "address"_a, "credentials"_a, "graph"_a, "cluster"_a.none(), "device_filters"_a,
           "isolate"_a.none(), "soft_placement"_a, timeout)
      .def("run", &Session::Run, "feeds"_a, "fetches"_a, "targets"_a, timeout)
      .def("devices", &Session::Devices, timeout)
      .def("close", &Session::Close)
      .def_static("reset", &Reset, "address"_a, "credentials"_a, timeout);
}

}  // namespace headrace::python
