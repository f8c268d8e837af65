// Upgrades version 1 of the journal, which had no deliveries, and whose clients shared their tasks.
#include "absl/strings/match.h"
#include "headrace/compat/tf_data/gateway/gateway.h"

namespace headrace::compat::tf_data {
namespace {

void Upgrade(gateway::Iteration& iteration, bool coordinated, bool restarts) {
  for (const int64_t client : iteration.clients()) {
    (*iteration.mutable_numbers())[client] = iteration.next_number();
    iteration.set_next_number(iteration.next_number() + 1);
  }
  for (gateway::Iteration::Lane& lane : *iteration.mutable_lanes()) {
    if (restarts) lane.clear_position();
    if (coordinated) continue;
    lane.clear_group();
    lane.clear_recalled();
  }
  // The groups' workers run an earlier release, and cannot rejoin. Coordinated groups are kept,
  // because consumers must still remove their tasks.
  if (!coordinated) iteration.clear_groups();
}

}  // namespace

StatusOr<Records> UpgradeJournal(const Records& records) {
  // The datasets and jobs whose positions lack the count that assert_cardinality() keeps. Their
  // lanes start again, which repeats elements and loses none.
  std::set<int64_t> uncounted;
  std::set<int64_t> coordinated;
  Records upgraded;
  for (const std::string& bytes : records) {
    gateway::Record record;
    if (!record.ParseFromString(bytes)) return DataError("a record cannot be read");
    for (const std::string& constant : record.dataset().constants()) {
      if (record.dataset().parts().empty()) break;
      if (absl::StrContains(constant, "AssertCardinalityDataset")) {
        uncounted.insert(record.dataset().id());
      }
    }
    if (uncounted.contains(record.job().dataset())) uncounted.insert(record.job().id());
    if (record.job().request().has_consumers()) coordinated.insert(record.job().id());
    if (record.has_iteration()) {
      const int64_t job = record.iteration().job();
      Upgrade(*record.mutable_iteration(), coordinated.contains(job), uncounted.contains(job));
    }
    upgraded.push_back(record.SerializeAsString());
  }
  return upgraded;
}

}  // namespace headrace::compat::tf_data
