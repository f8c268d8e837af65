#include "headrace/pipeline/window_budget.h"

#include <algorithm>

namespace headrace {
namespace {

constexpr uint64_t kWindowBudgetMin = uint64_t{1} << 30;
constexpr uint64_t kWholeWindowsInBudget = 16;

struct FoundWindows {
  std::vector<v1::Stage::Shuffle*> messages;
  uint64_t count = 0;  // In all lanes.
};

// The messages that are set in its fields.
std::vector<google::protobuf::Message*> PartsOf(google::protobuf::Message& message) {
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  std::vector<google::protobuf::Message*> parts;
  for (const auto* field : fields) {
    if (!field->message_type() || field->is_repeated()) continue;
    parts.push_back(message.GetReflection()->MutableMessage(&message, field));
  }
  return parts;
}

// `copies` lanes of the job run each of the plan's own.
void FindWindows(Plan& plan, uint64_t copies, FoundWindows& found) {
  const size_t before = found.messages.size();
  for (PlannedStage& planned : plan.lane_stages) {
    for (google::protobuf::Message* settings : PartsOf(planned.stage)) {
      const std::vector parts =
          planned.Is<effect::Shuffle>() ? std::vector{settings} : PartsOf(*settings);
      for (google::protobuf::Message* part : parts) {
        auto* window = google::protobuf::DynamicCastToGenerated<v1::Stage::Shuffle>(part);
        if (window) found.messages.push_back(window);
      }
    }
  }
  found.count += (found.messages.size() - before) * plan.lanes * copies;
  for (Plan& input : plan.inputs) {
    FindWindows(input, plan.has_shard_point ? copies * plan.lanes : copies, found);
  }
}

}  // namespace

void DivideWindowBudget(Plan& plan) {
  FoundWindows found;
  FindWindows(plan, 1, found);
  for (v1::Stage::Shuffle* window : found.messages) {
    const uint64_t own = std::min(window->window_bytes(), UINT64_MAX / kWholeWindowsInBudget);
    const uint64_t budget = std::max(kWindowBudgetMin, kWholeWindowsInBudget * own);
    window->set_budget_bytes(plan.is_v1 ? 0 : DivideUp(budget, found.count));
  }
}

}  // namespace headrace
