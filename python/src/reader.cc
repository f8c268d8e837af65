#include "headrace/service/reader/reader.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "convert.h"
#include "headrace/base/host_limits.h"
#include "headrace/base/thread_pool.h"
#include "headrace/service/defaults.h"
#include "headrace/service/in_process.h"
#include "headrace/service/transport/local_socket.h"
#include "job.h"
#include "python_host.h"
#include "threads.h"

namespace headrace::python {
namespace {

using namespace nb::literals;

nb::list Texts(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(Text(text));
  return list;
}

// Where a reader finds its workers. The Reader that is made with it takes ownership of `owned`.
struct Network {
  std::unique_ptr<service::Network> owned;
};

Network Remote(const std::string& service, const rpc::Credentials& credentials) {
  return {Unwrap(service::RemoteNetwork(Unwrap(Locator::Parse(service)), credentials))};
}

Network InProcess(int workers, int threads, std::shared_ptr<service::Launcher> launcher,
                  const nb::object& load, const CacheOptions& cache,
                  const std::optional<service::PeerLoader>& offer, std::optional<size_t> memory) {
  return {
      service::InProcessNetwork({workers, threads, std::move(launcher),
                                 load.is_none() ? nullptr : std::make_shared<PythonHost>(load),
                                 cache, memory.value_or(service::DefaultMemoryBytes()), offer})};
}

void MakePeerLoader(service::PeerLoader* loader, uint64_t id, uint32_t process, uint32_t workers,
                    uint32_t threads, const std::string& token, const nb::bytes& key,
                    const std::string& address) {
  new (loader) service::PeerLoader{id, process, workers, threads, token, Raw(key), address};
}

service::ReadOptions WithPeers(service::ReadOptions options, const service::PeerLoader& self,
                               uint32_t processes) {
  options.peers = {self, processes};
  return options;
}

class Reader {
 public:
  Reader(const Job& job, const service::ReadOptions& options, Network& network, nb::object codec,
         nb::object wrap)
      : run_task_(network.owned->TaskRunner()),
        reader_(Unwrap(WithoutGil([&] {
                  return service::Reader::Start(job.spec, options, std::move(network.owned));
                })),
                "a Loader that has started"),
        codec_(std::move(codec)),
        wrap_(std::move(wrap)) {}

  // See service::Reader::StartProbe.
  Reader(const Reader& reader, uint32_t rank, bool wants_provenance, uint64_t steps_max)
      : reader_(Unwrap(WithoutGil([&, first = reader.get()] {
                  const auto contents = wants_provenance ? v1::Open::PROVENANCE : v1::Open::NOTHING;
                  return first->StartProbe(rank, contents, steps_max);
                })),
                "a Loader that has started"),
        codec_(reader.codec_),
        wrap_(nb::none()) {}

  // A null `job` makes the workers free theirs.
  void Reload(const Job* job, nb::object codec) {
    WithoutGil(
        [job, reader = get()] { reader->Reload(job ? std::optional(job->spec) : std::nullopt); });
    codec_ = std::move(codec);
  }

  // For an in-process network with a host: runs one of its tasks on this thread, if it has any.
  bool RunTask() const {
    get();
    return run_task_ && WithoutGil([this] { return run_task_(); });
  }

  void Supply(const service::Reader::Pass& pass,
              const std::vector<std::pair<nb::bytes, uint32_t>>& samples) const {
    std::vector<service::Supplied> supplied;
    supplied.reserve(samples.size());
    for (const auto& [bytes, pin] : samples) supplied.push_back({Raw(bytes), pin});
    get()->Supply(pass, std::move(supplied));
  }

  // Here and in Next, a string says what is still awaited after `seconds`.
  nb::object Connect(size_t workers_min, double seconds) {
    const Callers::Inside inside(callers_);
    service::Reader* reader = get();
    const Status status = WithoutGil([&] { return reader->Connect(workers_min, After(seconds)); });
    if (IsDeadline(status)) return Text(Message(status));
    Check(status, codec_);
    return nb::none();
  }

  // Returns a tuple that holds the batch, or an empty tuple at the end of the pass.
  nb::object Next(service::Reader::Pass& pass, double seconds) {
    const Callers::Inside inside(callers_);
    service::Reader* reader = get();
    // A batch that is ready is taken without giving up the GIL, which may take long to get back.
    StatusOr<std::optional<Output>> output = reader->Next(pass, TimePoint());
    if (IsDeadline(output.status()) && seconds > 0) {
      output = WithoutGil([&] { return reader->Next(pass, After(seconds)); });
    }
    if (IsDeadline(output.status())) return Text(Message(output.status()));
    Check(output.status(), codec_);
    if (!output->has_value()) return nb::tuple();
    return nb::make_tuple(ToPython((*output)->value, codec_, wrap_));
  }

  void Close() {
    WithoutGil([this, reader = get()] {
      reader->Close();
      callers_.AwaitNone();
    });
  }

  service::Reader* get() const { return reader_.operator->(); }

 private:
  static TimePoint After(double seconds) { return Clock::now() + FromSeconds(seconds); }
  static bool IsDeadline(const Status& status) {
    return status.code() == StatusCode::kDeadlineExceeded;
  }

  std::function<bool()> run_task_;
  Unforkable<service::Reader> reader_;
  nb::object codec_;
  nb::object wrap_;
  Callers callers_;
};

nb::list DescribeWorkers(const Reader& reader) {
  constexpr std::array kTransports = {"direct", "shared_memory", "tcp"};
  nb::list workers;
  for (const service::WorkerStats& stats : reader.get()->workers()) {
    nb::dict worker;
    worker["address"] = stats.address;
    worker["tags"] = stats.tags;
    worker["transport"] = kTransports.at(static_cast<size_t>(stats.transport));
    worker["batches"] = stats.batches;
    workers.append(worker);
  }
  return workers;
}

nb::dict Assess(const Reader& reader) {
  const auto [wait_share, findings] = reader.get()->Assess();
  nb::dict stages;
  for (const v1::StageTime& stage : findings.stages()) {
    stages[Text(stage.name())] = Seconds(service::FromNanoseconds(stage.ns()));
  }
  nb::dict shares;
  for (const auto& [rank, share] : findings.rank_wait_shares()) shares[nb::int_(rank)] = share;
  nb::dict assessment;
  assessment["wait_share"] = wait_share;
  assessment["rank_wait_shares"] = shares;
  assessment["stage_seconds"] = stages;
  assessment["slowest_stage"] = findings.slowest_stage();
  assessment["slowest_worker"] = findings.slowest_worker();
  assessment["slowest_worker_factor"] = findings.slowest_worker_factor();
  assessment["wanted_workers"] = findings.wanted_workers();
  assessment["unshared"] = findings.unshared();
  assessment["advice"] = findings.advice();
  return assessment;
}

}  // namespace

void BindReader(nb::module_& module) {
  using Stats = service::Reader::Stats;
  nb::class_<Stats>(module, "Stats")
      .def_ro("epoch", &Stats::epoch)
      .def_ro("step", &Stats::step)
      .def_ro("valid_rows", &Stats::valid_rows)
      .def_ro("batches", &Stats::batches)
      .def_ro("others_progress", &Stats::others_progress)
      .def_ro("crashes", &Stats::crashes)
      .def_ro("skipped", &Stats::skipped)
      .def_ro("damaged", &Stats::damaged)
      .def_ro("truncated", &Stats::truncated)
      .def_ro("buffered_bytes", &Stats::buffered_bytes)
      .def_ro("reached_dispatcher", &Stats::reached_dispatcher)
      .def_prop_ro("wait_seconds", [](const Stats& stats) { return Seconds(stats.waited); });

  const nb::class_<service::Reader::Pass> pass(module, "Pass");

  nb::class_<Network>(module, "Network")
      .def_static("remote", &Remote)
      .def_static("in_process", &InProcess, "workers"_a, "threads"_a, "launcher"_a.none(),
                  "load"_a.none(), "cache"_a, "offer"_a = nb::none(), "memory"_a = nb::none());

  nb::class_<service::PeerLoader>(module, "PeerLoader").def("__init__", &MakePeerLoader);
  module.def("with_peers", &WithPeers);
  module.def("host_id", &service::LocalHostId);

  nb::class_<Reader>(module, "Reader")
      .def(nb::init<const Job&, const service::ReadOptions&, Network&, nb::object, nb::object>(),
           "job"_a, "options"_a, "network"_a, "codec"_a, "wrap"_a.none())
      .def("reload", &Reader::Reload, "job"_a.none(), "codec"_a)
      .def("run_task", &Reader::RunTask)
      .def("connect", &Reader::Connect)
      .def("next", &Reader::Next)
      .def(
          "begin_pass",
          [](Reader& reader, std::optional<uint64_t> epoch) {
            return reader.get()->BeginPass(epoch);
          },
          "epoch"_a.none())
      .def("supply", &Reader::Supply)
      .def("reached", [](Reader& reader) { return FromBookmark(reader.get()->Reached()); })
      .def("save", [](Reader& reader) { return FromBookmark(reader.get()->Save()); })
      .def("resume",
           [](Reader& reader, uint64_t epoch, uint64_t step, const nb::bytes& position) {
             Check(reader.get()->Resume(ToBookmark(epoch, step, position)));
           })
      .def("seek",
           [](Reader& reader, uint64_t epoch, uint64_t step, const nb::bytes& position) {
             Check(reader.get()->Seek(ToBookmark(epoch, step, position)));
           })
      .def("remember",
           [](Reader& reader, uint64_t epoch, uint64_t step, const nb::bytes& position) {
             reader.get()->Remember(ToBookmark(epoch, step, position));
           })
      .def("bookmark_before",
           [](Reader& reader, uint64_t epoch, uint64_t step) -> nb::object {
             const std::optional<v1::Bookmark> found = reader.get()->BookmarkBefore(epoch, step);
             return found ? nb::object(FromBookmark(*found)) : nb::none();
           })
      .def("probe",
           [](const Reader& reader, uint32_t rank, bool wants_provenance, uint64_t steps_max) {
             return new Reader(reader, rank, wants_provenance, steps_max);
           })
      .def("stats", [](Reader& reader) { return reader.get()->stats(); })
      .def("set_peers",
           [](Reader& reader, std::vector<service::PeerLoader> loaders,
              std::vector<uint32_t> absent) {
             reader.get()->SetPeers(std::move(loaders), std::move(absent));
           })
      .def("open_peer_port",
           [](Reader& reader, const std::string& ip) {
             return Unwrap(
                 WithoutGil([&, native = reader.get()] { return native->OpenPeerPort(ip); }));
           })
      .def("peer_stats",
           [](Reader& reader) {
             const service::PeerRouter::Stats stats = reader.get()->PeerStats();
             return nb::make_tuple(stats.peers, stats.is_settled, Text(stats.failure));
           })
      .def("assess", &Assess)
      .def("allow_padding", [](Reader& reader) { reader.get()->AllowPadding(); })
      .def("pause", [](Reader& reader) { reader.get()->Pause(); })
      .def("workers", &DescribeWorkers)
      .def("take_warnings", [](Reader& reader) { return Texts(reader.get()->TakeWarnings()); })
      .def("take_notes", [](Reader& reader) { return Texts(reader.get()->TakeNotes()); })
      .def("close", &Reader::Close);

  module.def("probe_options", &service::ProbeOptions);
  module.def("available_cpus", &AvailableCpus);
  module.def("memory_limit", [] { return MemoryLimitBytes(); });
  module.def("default_memory", &service::DefaultMemoryBytes);
}

}  // namespace headrace::python
