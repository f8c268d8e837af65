#include "headrace/coordination/coordinator/report.h"

#include "absl/strings/ascii.h"
#include "headrace/proto/status.pb.h"

namespace headrace::coordination {
namespace {

// These keep a report small and quick, since requests wait while it is made.
constexpr size_t kReportedBarriersMax = 64;
constexpr size_t kMissingMax = 1024;
constexpr size_t kTextBytesMax = 1024;

std::string Cut(const std::string& text) { return text.substr(0, kTextBytesMax); }

void ReportTask(const Hall& hall, uint32_t number, TimePoint now, v1::RunStatus::Task& task) {
  const v1::TaskStatus status = hall.StatusOf(number);
  task.set_name(hall.roster()[number].ToString());
  task.set_state(absl::AsciiStrToLower(v1::TaskStatus::State_Name(status.state())));
  task.set_host(Cut(status.host()));
  task.set_error(Cut(status.failure().message()));
  if (status.has_step()) task.set_step(static_cast<double>(status.step()));
  const auto found = hall.presence.find(status.incarnation());
  if (found == hall.presence.end()) return;
  const Presence& presence = found->second;
  task.set_last_contact_seconds(Seconds(now - presence.last_heard));
  if (presence.step) task.set_step_age_seconds(Seconds(now - presence.step_since));
}

}  // namespace

void Report(const Hall& hall, const Barriers& barriers, TimePoint now, v1::RunStatus& run) {
  const State& state = hall.state();
  for (uint32_t task = 0; task < hall.roster().size(); ++task)
    ReportTask(hall, task, now, *run.add_tasks());
  for (const Barriers::Waiting& open : barriers.Oldest(kReportedBarriersMax)) {
    v1::RunStatus::Barrier& barrier = *run.add_barriers();
    const bool is_named = open.key.first == v1::Request::Barrier::STRICT;
    barrier.set_name(is_named ? Cut(open.key.second) : Describe(open.key));
    barrier.set_open_seconds(Seconds(now - open.opened));
    barrier.set_arrived(open.arrived);
    const std::vector<uint32_t> missing = barriers.Missing(open.key);
    barrier.set_missing_count(missing.size());
    for (size_t i = 0; i < std::min(missing.size(), kMissingMax); ++i)
      barrier.add_missing(hall.roster()[missing[i]].ToString());
  }
  run.set_keys(static_cast<double>(state.key_count()));
  run.set_store_bytes(static_cast<double>(state.key_bytes()));
  run.set_error(Cut(state.run().failure().message()));
  run.set_clients(state.sessions().size());
  run.set_joins(static_cast<double>(hall.joins));
}

}  // namespace headrace::coordination
