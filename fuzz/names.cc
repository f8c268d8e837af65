// Names, addresses, and what launchers say of a cluster.
#include "headrace/cluster/names.h"

#include <map>

#include "absl/strings/str_split.h"
#include "headrace/cluster/launch.h"
#include "target.h"

namespace headrace::fuzz {
namespace {

template <typename Name>
bool CheckName(const std::string& text) {
  const StatusOr<Name> name = Name::Parse(text);
  if (!name.ok()) return false;
  const StatusOr<Name> again = Name::Parse(name->ToString());
  Require(again.ok() && again->ToString() == name->ToString(), "a name comes back");
  return true;
}

bool CheckSpec(const std::string& json) {
  const StatusOr<ClusterSpec> spec = ClusterSpec::FromJson(json);
  if (!spec.ok()) return false;
  for (const TaskName& task : spec->Tasks()) {
    Require(spec->AddressOf(task).ok() && CheckName<TaskName>(task.ToString()),
            "a spec's tasks have names and addresses");
    spec->AddressOf({task.job, task.index + 1}).IgnoreError();
  }
  return true;
}

bool CheckHosts(const std::string& text) {
  const auto hosts = ExpandHostList(text);
  Require(!hosts.ok() || hosts->size() <= kTasksMax, "a host list is within its limit");
  return hosts.ok();
}

// Lines of NAME=VALUE.
bool CheckLaunch(const std::string& text) {
  std::map<std::string, std::string> variables;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    variables.insert(absl::StrSplit(line, absl::MaxSplits('=', 1)));
  }
  const auto found = FindLaunch([&](const std::string& name) {
    return variables.contains(name) ? std::optional(variables[name]) : std::nullopt;
  });
  if (!found.ok() || !*found) return false;
  const Launch& launch = **found;
  Require(!launch.world_size || launch.rank < *launch.world_size, "a rank is below the size");
  // A million tasks are allowed, but too slow to fuzz.
  return launch.world_size.value_or(0) > 1000 || launch.cluster(65'000).ok();
}

bool RunName(uint8_t choice, std::string_view bytes) {
  constexpr bool (*kChecks[])(const std::string&) = {CheckName<DeviceName>,
                                                     CheckName<TaskName>,
                                                     CheckName<Address>,
                                                     CheckSpec,
                                                     CheckHosts,
                                                     CheckLaunch};
  return kChecks[choice % std::size(kChecks)](std::string(bytes));
}

std::vector<Input> NameSeeds() {
  return {
      {0, "/job:worker/replica:0/task:*/device:CPU:1"},
      {0, "/gpu:0"},
      {1, "/task:3/job:ps"},
      {2, "[fe80::1%eth0]:5050"},
      {3, R"({"ps": ["a:1", "b.c:2"], "worker": {"37": "d:3"}})"},
      {4, "gpu[08-10,12],r[1-2]n[1-2]"},
      {5, "RANK=1\nWORLD_SIZE=2\nMASTER_ADDR=::1\nMASTER_PORT=9"},
      {5, R"(TF_CONFIG={"cluster": {"chief": ["a:1"], "worker": {"0": "b:1"}},)"
          R"("task": {"type": "worker", "index": 0}})"},
      {5, "SLURM_PROCID=2\nSLURM_NTASKS=5\nSLURM_NODELIST=n[1-3]\nSLURM_TASKS_PER_NODE=2(x2),1"},
      {5, "JOB_COMPLETION_INDEX=1\nJOB_COMPLETIONS=3\nHOSTNAME=train-1"}};
}

}  // namespace

const Target kNames = {"names", RunName, NameSeeds};

}  // namespace headrace::fuzz
