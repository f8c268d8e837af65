#pragma once

#include <set>
#include <tuple>

#include "headrace/coordination/coordinator/context.h"

namespace headrace::coordination {

// Serves the key-value store. Tasks' keys are paths, so "/a//b" is "a/b". Guests' keys are taken
// literally.
//
// The reply to each change is journaled with it. An agent that repeats an ADD after a reconnect
// gets that reply again, and the key does not change twice.
class KeyHandler {
 public:
  explicit KeyHandler(CoordinatorContext& context) : context_(context) {}

  void Serve(Call call);
  // Forgets the waiting GETs that are no longer held.
  void DropStaleReaders();

 private:
  using Operation = v1::Request::KeyOperation;

  StatusOr<v1::Reply> Change(const SpaceName& space, const Operation& operation);
  StatusOr<v1::Reply> Pop(const SpaceName& space, const std::string& key, std::string_view items);
  StatusOr<v1::Reply> List(const SpaceName& space, const Operation& operation) const;
  Status Put(const SpaceName& space, const std::string& key, const std::string& value);
  int64_t Delete(const SpaceName& space, const std::string& key);

  CoordinatorContext& context_;
  std::set<std::tuple<SpaceName, std::string, CallId>> readers_;
};

}  // namespace headrace::coordination
