#pragma once

#include <string>
#include <vector>

#include "headrace/cluster/cluster_spec.h"

namespace headrace::coordination {

// The tasks that a coordinator expects, numbered by job and index.
class TaskList {
 public:
  TaskList() = default;
  explicit TaskList(std::vector<TaskName> tasks);
  // From counts such as "worker=4" and "ps=1".
  static StatusOr<TaskList> FromCounts(const std::vector<std::string>& counts);

  uint32_t size() const { return tasks_.size(); }
  const TaskName& operator[](uint32_t number) const { return tasks_[number]; }
  StatusOr<uint32_t> Find(const TaskName& task) const;
  uint32_t SizeOf(const std::string& job) const;
  std::vector<std::string> Jobs() const;
  // For example "ps 0; worker 0-3".
  std::string Describe() const;
  // A string for the journal, which is equal only for equal lists.
  std::string Identity() const;

 private:
  std::vector<TaskName> tasks_;
};

}  // namespace headrace::coordination
