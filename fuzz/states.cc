// Loader states. A reader's schedule resumes at a bookmark, and its requests are computed as a
// worker would. All the pipelines are short, so no state may take long.
#include <map>

#include "datasets.h"
#include "headrace/compat/tf_data/importer/importer.h"
#include "headrace/pipeline/fakes.h"
#include "headrace/service/reader/schedule.h"
#include "target.h"

namespace headrace::fuzz {
namespace {

constexpr service::WorkerId kWorker{1};

struct Job {
  v1::Job description;
  std::unique_ptr<const Program> program;
};

std::vector<Job> MakeJobs() {
  std::vector<Job> jobs;
  const auto add = [&](const std::string& text, const Element& constant = {}) {
    const compat::GraphImporter importer{DataRoot()};
    v1::Job job;
    *job.mutable_pipeline() = ParsePipeline(text);
    job.mutable_division()->set_lanes(2);
    auto program =
        Program::Build(job.pipeline(), job.division(), {&constant, 1}, FakeFunctions(), &importer);
    jobs.push_back({job, std::move(program).value()});
  };
  const std::string range = "source { length: 30 range { step: 1 } } ";
  const std::string splits = "source { length: 5 splits {} } ";
  add(range +
      "stages [{ shuffle { window_samples: 1 window_bytes: 1 } }, { batch { size: 4 } },"
      "{ repeat { count: 2 } }]");
  add(range + "stages [{ repeat {} }, { batch { size: 7 remainder: DROP } }]");
  add(range + "stages [{ batch { size: 4 remainder: PAD } }]");
  add(splits +
      "stages [{ shuffle { window_samples: 5 window_bytes: 999 } },"
      "{ repeat { count: 2 } }, { batch { size: 2 } }, { skip: 1 }, { take: 30 }]");
  add(range +
      "stages [{ map { index: 1 } }, { skip_errors { fraction_max: 1 } }, { flat_map {} },"
      "{ skip: 2 }, { take: 40 }, { shard { count: 3 index: 1 } }, { filter { index: 1 } }]");
  add(splits +
      "stages { bucket { boundaries: 200 sizes: [2, 3] "
      "window { window_samples: 9 window_bytes: 9999 } } }");
  add("source { mix { inputs [{ weight: 1 pipeline { " + range + "} }, { weight: 2 pipeline { " +
      splits + "} }] } }");
  const Tensor tokens(DType::kUint8, {8, 5}, Buffer::CopyOf(std::string(40, 'a')));
  add("source { length: 8 arrays {} } stages { pack { fields { name: 't' } length: 3 } }",
      Element(Nest{.keys = {"t"}, .items = {Element(tokens)}}));
  for (const std::string& graph : DatasetGraphs()) {
    add("source { length: 2 imported { sharding: DYNAMIC } }",
        Element(Blob{.data = Buffer::Adopt(graph)}));
  }
  return jobs;
}

const std::vector<Job>& Jobs() {
  static const std::vector<Job> jobs = MakeJobs();
  return jobs;
}

class Resumed {
 public:
  Resumed(const Job& job, uint32_t world_size, const v1::Bookmark& bookmark)
      : program_(*job.program),
        schedule_(program_.plan(), job.description, {.share = {0, world_size}}, 1) {
    schedule_.OnWorkerReady(kWorker, 1);
    schedule_.Resume(bookmark);
  }

  // The place after that many steps.
  StatusOr<v1::Bookmark> Take(int steps) {
    for (int idle_turns = 0; steps > 0;) {
      for (const auto& [to, request] : schedule_.Advance()) {
        if (request.has_fetch()) HR_RETURN_IF_ERROR(Fetch(request.fetch()));
        if (request.has_follow()) HR_RETURN_IF_ERROR(Follow(request.follow()));
      }
      Require(++idle_turns < 200, "a reader does not wait for what it has not asked for");
      if (!schedule_.Ready()) continue;
      HR_RETURN_IF_ERROR(schedule_.Take().status());
      --steps;
    }
    return schedule_.Save();
  }

 private:
  struct Followed {
    std::unique_ptr<Lane> lane;  // Null once it has ended.
    uint64_t epoch = 0;
    uint64_t next = 0;
  };

  Context ContextOf(uint64_t epoch) const {
    static ThreadPool threads("fuzz", 0);
    return {1, epoch, threads, HeapAllocator(), HeapAllocator()};
  }

  // The schedule does not look into a batch.
  Status Deliver(const v1::Wanted& wanted) {
    service::Packet packet{.elements = std::vector<Element>(wanted.tickets_size())};
    *packet.header.mutable_batches()->mutable_tickets() = wanted.tickets();
    packet.header.mutable_batches()->mutable_valid_rows()->Resize(wanted.tickets_size(), 1);
    packet.header.mutable_batches()->set_compute_ns(1'000'000'000);
    return schedule_.OnPacket(kWorker, std::move(packet));
  }

  Status Fetch(const v1::Fetch& fetch) {
    Context context = ContextOf(fetch.epoch());
    context.shift = {fetch.shift_pass(), fetch.shift_samples()};
    if (fetch.has_part()) context.part = {fetch.part().first(), fetch.part().count()};
    for (uint64_t index : fetch.wanted().indices()) {
      if (program_.plan().indexed()) HR_RETURN_IF_ERROR(program_.Compute(index, context).status());
    }
    return Deliver(fetch.wanted());
  }

  Status Follow(const v1::Follow& follow) {
    for (const v1::Follow::Settings& settings : follow.settings()) {
      if (!settings.has_start()) continue;
      const Position position = service::BatchRecord::Unpack(settings.position());
      const uint64_t epoch = settings.lane().epoch();
      HR_ASSIGN_OR_RETURN(std::unique_ptr<Lane> lane,
                          program_.OpenLane(settings.lane().lane(), position, ContextOf(epoch)));
      lanes_[settings.id()] = {std::move(lane), epoch, settings.start()};
    }
    service::Packet packet;
    for (int i = 0; i < follow.bounds_size(); i += 5) {
      HR_RETURN_IF_ERROR(
          Run(follow.bounds(i), follow.bounds(i + 2), *packet.header.mutable_lane_report()));
    }
    HR_RETURN_IF_ERROR(schedule_.OnPacket(kWorker, std::move(packet)));
    v1::Wanted wanted;
    for (int i = 0; i < follow.wanted_size(); i += 3) wanted.add_tickets(follow.wanted(i + 2));
    return Deliver(wanted);
  }

  Status Run(uint64_t id, uint64_t need, v1::LaneReport& report) {
    auto& [lane, epoch, next] = lanes_.at(id);
    service::LaneLog log(next);
    while (lane && log.known() < need) {
      HR_ASSIGN_OR_RETURN(const std::optional<Output> output, lane->Next(ContextOf(epoch)));
      if (output) {
        log.Append(*output, lane->Save());
        continue;
      }
      lane = nullptr;
      v1::LaneReport::End& end = *report.add_ends();
      end.set_id(id);
      end.set_index(log.known());
    }
    const std::string_view records = log.Records(next, log.known());
    for (uint64_t number : {id, next, uint64_t{records.size()}}) report.add_lanes(number);
    report.mutable_records()->append(records);
    next = log.known();
    return {};
  }

  const Program& program_;
  service::Schedule schedule_;
  std::map<uint64_t, Followed> lanes_;  // By their subscriptions' ids.
};

bool RunState(uint8_t choice, std::string_view bytes) {
  const Job& job = Jobs()[choice % 128 % Jobs().size()];
  v1::Bookmark bookmark;
  return bookmark.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) &&
         service::CheckBookmark(bookmark, job.program->plan()).ok() &&
         Resumed(job, choice < 128 ? 1 : 3, bookmark).Take(3).ok();
}

std::vector<Input> StateSeeds() {
  std::vector<Input> seeds;
  for (size_t choice = 0; choice < Jobs().size(); ++choice) {
    for (const int steps : {1, 4}) {
      const v1::Bookmark bookmark = Resumed(Jobs()[choice], 1, {}).Take(steps).value();
      seeds.push_back({static_cast<uint8_t>(choice), bookmark.SerializeAsString()});
    }
  }
  return seeds;
}

}  // namespace

const Target kState = {"state", RunState, StateSeeds, /*takes_protobuf=*/true};

}  // namespace headrace::fuzz
