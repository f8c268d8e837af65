#include "headrace/loader/loader.h"

#include <algorithm>

#include "headrace/base/log.h"
#include "headrace/base/thread_pool.h"
#include "headrace/loader/state.h"
#include "headrace/service/defaults.h"
#include "headrace/service/in_process.h"
#include "headrace/service/reader/job_spec.h"
#include "headrace/service/reader/reader.h"

namespace headrace {
namespace {

constexpr std::chrono::milliseconds kSlice(50);
constexpr std::chrono::seconds kFirstNotice(5);
constexpr std::chrono::seconds kLaterNotices(30);
constexpr std::chrono::minutes kIdentifyTimeMax(10);

CacheOptions CacheOf(const Loader::Options& options) {
  return CacheOptions::For(options.cache_dir, options.cache_bytes);
}

template <typename Message>
bool IsSame(const Message& a, const Message& b) {
  return a.SerializeAsString() == b.SerializeAsString();
}

// A state brings its own planning rules, and its own number of lanes.
v1::Division DivisionOf(const std::string& state, const v1::Pipeline& pipeline) {
  v1::Division division;
  division.set_has_plan_v1(HasPlanV1(state));
  const StatusOr<Plan> plan = PlanPipeline(pipeline, division);
  if (plan.ok() && !plan->indexed() && plan->lanes != LanesOf(state))
    division.set_lanes(LanesOf(state));
  return division;
}

StatusOr<std::unique_ptr<service::Network>> NetworkFor(const Loader::Options& options) {
  if (options.service.empty()) {
    return service::InProcessNetwork(
        {.threads = options.threads > 0 ? options.threads : AvailableCpus(),
         .disk_cache = CacheOptions::For(options.cache_dir, options.cache_bytes)});
  }
  HR_ASSIGN_OR_RETURN(const Locator dispatcher, Locator::Parse(options.service));
  HR_ASSIGN_OR_RETURN(const auto credentials, rpc::LoadCredentials(options.token_file));
  return service::RemoteNetwork(dispatcher, credentials);
}

void LogWarnings(service::Reader& reader) {
  for (const std::string& note : reader.TakeNotes()) Log(LogLevel::kWarning, note);
  for (const std::string& warning : reader.TakeWarnings()) Log(LogLevel::kWarning, warning);
}

// Repeats `attempt` for as long as it only says what it is waiting for.
template <typename Attempt>
auto Await(const Wait& wait, Attempt attempt) -> decltype(attempt(TimePoint())) {
  const TimePoint start = Clock::now();
  TimePoint next_notice = start + kFirstNotice;
  while (true) {
    const Duration left = wait.timeout ? *wait.timeout - (Clock::now() - start) : Duration::max();
    auto result = attempt(Clock::now() + std::min<Duration>(left, kSlice));
    if (result.status().code() != StatusCode::kDeadlineExceeded) return result;
    const std::string waiting = "waiting for " + Message(result.status());
    if (left <= kSlice) return Error(StatusCode::kDeadlineExceeded, "gave up ", waiting);
    if (wait.go_on && !wait.go_on()) return Error(StatusCode::kCancelled, "stopped ", waiting);
    if (Clock::now() >= next_notice) {
      Log(LogLevel::kWarning, waiting);
      next_notice = Clock::now() + kLaterNotices;
    }
  }
}

}  // namespace

struct Loader::Parts {
  StateCodec states;
  std::unique_ptr<service::Reader> reader;
  std::shared_ptr<service::Reader::Pass> pass;  // Null between epochs.
  v1::Pipeline pipeline;
  v1::Division division;  // Empty, unless a state has asked for another.
};

const Tensor* Loader::Batch::Find(const std::string& key) const {
  if (key.empty()) return value.As<Tensor>();
  const Nest* nest = value.As<Nest>();
  if (!nest) return nullptr;
  const auto found = std::ranges::find(nest->keys, Key(key));
  if (found == nest->keys.end()) return nullptr;
  return nest->items[found - nest->keys.begin()].As<Tensor>();
}

Loader::Loader(Dataset given, Dataset own, Options options)
    : given_(std::move(given)), own_(std::move(own)), options_(std::move(options)) {}
Loader::~Loader() = default;

StatusOr<std::unique_ptr<Loader>> Loader::Open(const Dataset& dataset, const Options& options) {
  HR_ASSIGN_OR_RETURN(Dataset own, dataset.Settled(Dataset::Form::kOwn, CacheOf(options).folder));
  std::unique_ptr<Loader> loader(new Loader(dataset, std::move(own), options));
  HR_ASSIGN_OR_RETURN(loader->parts_, loader->Start(loader->own_, {}));
  return loader;
}

StatusOr<std::unique_ptr<Loader::Parts>> Loader::Start(const Dataset& dataset,
                                                       const v1::Division& division) const {
  const Options& options = options_;
  service::JobSpec spec;
  for (const Element& constant : dataset.constants_) {
    if (options.service.empty() || !service::JobSpec::IsLarge(constant)) {
      spec.constants.push_back(constant);
    } else {
      HR_RETURN_IF_ERROR(spec.AddLarge(constant));
    }
  }
  *spec.job.mutable_pipeline() = dataset.pipeline_;
  *spec.job.mutable_division() = division;
  spec.job.set_seed(options.seed);
  spec.job.set_name(options.name);
  const service::ReadOptions reading{.share = {options.rank, options.world_size,
                                               static_cast<service::LastStep>(options.last_step)},
                                     .memory_bytes = options.memory_bytes > 0
                                                         ? options.memory_bytes
                                                         : service::DefaultMemoryBytes(),
                                     .private_workers = options.service.empty()};
  HR_ASSIGN_OR_RETURN(const Plan plan, PlanPipeline(spec.job.pipeline(), division));
  const service::Identification identification(std::move(spec));
  HR_ASSIGN_OR_RETURN(spec, Await({.timeout = kIdentifyTimeMax}, [&](TimePoint deadline) {
                        return identification.Await(deadline);
                      }));
  HR_ASSIGN_OR_RETURN(auto network, NetworkFor(options));
  auto parts = std::make_unique<Parts>(Parts{{spec, plan}});
  HR_ASSIGN_OR_RETURN(parts->reader,
                      service::Reader::Start(std::move(spec), reading, std::move(network)));
  parts->pipeline = dataset.pipeline_;
  parts->division = division;
  return parts;
}

StatusOr<std::optional<Loader::Batch>> Loader::Next(const Wait& wait) {
  // Only the epoch that a state was saved in runs in that state's form.
  if (!parts_->pass &&
      (!IsSame(parts_->pipeline, own_.pipeline_) || !IsSame(parts_->division, {}))) {
    if (const v1::Bookmark bookmark = parts_->reader->Save(); bookmark.step() == 0) {
      v1::Bookmark start;
      start.set_epoch(bookmark.epoch());
      HR_ASSIGN_OR_RETURN(parts_, Start(own_, {}));
      HR_RETURN_IF_ERROR(parts_->reader->Resume(start));
    }
  }
  service::Reader& reader = *parts_->reader;
  if (!parts_->pass) parts_->pass = reader.BeginPass();
  HR_ASSIGN_OR_RETURN(std::optional<Output> output, Await(wait, [&](TimePoint deadline) {
                        auto next = reader.Next(*parts_->pass, deadline);
                        LogWarnings(reader);
                        return next;
                      }));
  if (output) return Batch{std::move(output->value), output->valid_rows};
  parts_->pass = nullptr;
  return std::nullopt;
}

std::string Loader::State() { return parts_->states.Save(parts_->reader->Save()); }

Status Loader::Resume(const std::string& state, bool moved) {
  using enum Dataset::Form;
  std::unique_ptr<Parts> other;
  // A state that is too old to tell its form has whole files.
  for (const Dataset::Form form : {kWholeFiles, kOwn, kSplits}) {
    HR_ASSIGN_OR_RETURN(const Dataset dataset,
                        form == kOwn ? own_ : given_.Settled(form, CacheOf(options_).folder));
    if (!MayBeStateOf(state, dataset.pipeline_)) continue;
    const v1::Division division = DivisionOf(state, dataset.pipeline_);
    if (!IsSame(dataset.pipeline_, parts_->pipeline) || !IsSame(division, parts_->division)) {
      HR_ASSIGN_OR_RETURN(other, Start(dataset, division));
    }
    break;
  }
  Parts& parts = other ? *other : *parts_;
  HR_ASSIGN_OR_RETURN(const v1::Bookmark bookmark, parts.states.Load(state, moved));
  HR_RETURN_IF_ERROR(parts.reader->Resume(bookmark));
  if (other) parts_ = std::move(other);
  parts_->pass = nullptr;
  return {};
}

}  // namespace headrace
