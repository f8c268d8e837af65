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

StatusOr<std::unique_ptr<service::Network>> Reach(const Loader::Options& options) {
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
  Options options;
  // Older releases cut no files, and their states count whole files as splits. So if a file is cut,
  // the loader keeps both forms of its dataset, and Resume switches to the one that the state is
  // of.
  std::unique_ptr<Dataset> cut;
  std::unique_ptr<Dataset> uncut;
  bool reads_uncut = false;
};

const Tensor* Loader::Batch::Find(const std::string& key) const {
  if (key.empty()) return value.As<Tensor>();
  const Nest* nest = value.As<Nest>();
  if (!nest) return nullptr;
  const auto found = std::ranges::find(nest->keys, Key(key));
  if (found == nest->keys.end()) return nullptr;
  return nest->items[found - nest->keys.begin()].As<Tensor>();
}

Loader::Loader(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Loader::~Loader() = default;

StatusOr<std::unique_ptr<Loader>> Loader::Open(const Dataset& dataset, const Options& options) {
  HR_RETURN_IF_ERROR(dataset.status_);
  service::JobSpec spec;
  for (const Element& constant : dataset.constants_) {
    if (options.service.empty() || !service::JobSpec::IsLarge(constant)) {
      spec.constants.push_back(constant);
    } else {
      HR_RETURN_IF_ERROR(spec.AddLarge(constant));
    }
  }
  *spec.job.mutable_pipeline() = dataset.pipeline_;
  spec.job.set_seed(options.seed);
  spec.job.set_name(options.name);
  const service::ReadOptions reading{.share = {options.rank, options.world_size,
                                               static_cast<service::LastStep>(options.last_step)},
                                     .memory_bytes = options.memory_bytes > 0
                                                         ? options.memory_bytes
                                                         : service::DefaultMemoryBytes(),
                                     .private_workers = options.service.empty()};
  HR_ASSIGN_OR_RETURN(const Plan plan, PlanPipeline(spec.job.pipeline(), {}));
  const service::Identification identification(std::move(spec));
  HR_ASSIGN_OR_RETURN(spec, Await({.timeout = kIdentifyTimeMax}, [&](TimePoint deadline) {
                        return identification.Await(deadline);
                      }));
  HR_ASSIGN_OR_RETURN(auto network, Reach(options));
  auto parts = std::make_unique<Parts>(Parts{{spec, plan}});
  HR_ASSIGN_OR_RETURN(parts->reader,
                      service::Reader::Start(std::move(spec), reading, std::move(network)));
  parts->options = options;
  parts->uncut = dataset.Uncut();
  if (parts->uncut) parts->cut = std::make_unique<Dataset>(dataset);
  return std::unique_ptr<Loader>(new Loader(std::move(parts)));
}

StatusOr<std::optional<Loader::Batch>> Loader::Next(const Wait& wait) {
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
  if (parts_->uncut && MayBeStateOf(state, parts_->uncut->pipeline_) != parts_->reads_uncut) {
    const Dataset& dataset = parts_->reads_uncut ? *parts_->cut : *parts_->uncut;
    HR_ASSIGN_OR_RETURN(const std::unique_ptr<Loader> other, Open(dataset, parts_->options));
    HR_RETURN_IF_ERROR(other->Resume(state, moved));
    other->parts_->reads_uncut = !parts_->reads_uncut;
    other->parts_->cut = std::move(parts_->cut);
    other->parts_->uncut = std::move(parts_->uncut);
    parts_.swap(other->parts_);
    return {};
  }
  HR_ASSIGN_OR_RETURN(const v1::Bookmark bookmark, parts_->states.Load(state, moved));
  HR_RETURN_IF_ERROR(parts_->reader->Resume(bookmark));
  parts_->pass = nullptr;
  return {};
}

}  // namespace headrace
