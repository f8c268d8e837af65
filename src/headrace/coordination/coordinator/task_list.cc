#include "headrace/coordination/coordinator/task_list.h"

#include <algorithm>
#include <set>

#include "headrace/base/random.h"

namespace headrace::coordination {

TaskList::TaskList(std::vector<TaskName> tasks) : tasks_(std::move(tasks)) {
  std::ranges::sort(tasks_);
}

StatusOr<TaskList> TaskList::FromCounts(const std::vector<std::string>& counts) {
  std::vector<TaskName> tasks;
  std::set<std::string> jobs;
  for (const std::string& text : counts) {
    const size_t mark = std::min(text.find('='), text.size());
    const std::string job = text.substr(0, mark);
    const uint32_t count = ParseIndex(text.substr(std::min(mark + 1, text.size()))).value_or(0);
    if (count == 0 || tasks.size() + count > kTasksMax) {
      return InvalidArgument("'", text, "' is not like worker=4, with 1 to ", kTasksMax, " in all");
    }
    HR_RETURN_IF_ERROR(CheckJobName(job));
    if (!jobs.insert(job).second) return InvalidArgument("job '", job, "' is given twice");
    for (uint32_t index = 0; index < count; ++index) tasks.push_back({job, index});
  }
  return TaskList(std::move(tasks));
}

StatusOr<uint32_t> TaskList::Find(const TaskName& task) const {
  const auto found = std::ranges::lower_bound(tasks_, task);
  if (found != tasks_.end() && *found == task) return found - tasks_.begin();
  HR_RETURN_IF_ERROR(CheckJobName(task.job));
  return InvalidArgument(task.ToString(), " is not among the coordinator's --tasks, which are ",
                         Describe());
}

uint32_t TaskList::SizeOf(const std::string& job) const {
  return std::ranges::equal_range(tasks_, job, {}, &TaskName::job).size();
}

std::vector<std::string> TaskList::Jobs() const {
  std::vector<std::string> jobs;
  for (size_t next = 0; next < tasks_.size(); next += SizeOf(jobs.back())) {
    jobs.push_back(tasks_[next].job);
  }
  return jobs;
}

std::string TaskList::Describe() const {
  std::string text;
  for (const std::string& job : Jobs()) {
    std::vector<uint32_t> indices;
    for (const TaskName& task : std::ranges::equal_range(tasks_, job, {}, &TaskName::job)) {
      indices.push_back(task.index);
    }
    absl::StrAppend(&text, text.empty() ? "" : "; ", job, " ", DescribeIndices(indices));
  }
  return text.empty() ? "none" : text;
}

std::string TaskList::Identity() const {
  uint64_t digest = 0;
  for (const TaskName& task : tasks_) digest = MixKey(digest, task.index);
  return absl::StrCat(Describe(), "\n", digest);
}

}  // namespace headrace::coordination
