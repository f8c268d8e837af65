#include "headrace/ops/random_scope.h"

#include <algorithm>

#include "headrace/base/random.h"

namespace headrace::ops {
namespace {

thread_local RandomScope* innermost = nullptr;

}  // namespace

RandomScope::RandomScope(uint64_t key) : key_(key), outer_(std::exchange(innermost, this)) {}

RandomScope::~RandomScope() { innermost = outer_; }

std::optional<uint64_t> RandomScope::NextKey(uint64_t node) {
  if (!innermost) return std::nullopt;
  auto& runs = innermost->runs_;
  auto* found = std::ranges::find(runs, node, &std::pair<uint64_t, uint64_t>::first);
  if (found == runs.end()) found = &runs.emplace_back(node, 0);
  return MixKey(innermost->key_, node, found->second++);
}

}  // namespace headrace::ops
