#include "headrace/coordination/coordinator/key_handler.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace headrace::coordination {
namespace {

constexpr size_t kListBytesMax = size_t{1} << 30;

v1::Reply Found(const std::string& value, bool keys_only) {
  v1::Reply reply;
  reply.set_value(keys_only ? std::string() : value);
  return reply;
}

// The keys that start with `prefix`.
auto Under(const State::Keys& keys, const std::string& prefix) {
  const auto first = keys.lower_bound(prefix);
  const auto outside = [&](const auto& entry) { return !entry.first.starts_with(prefix); };
  return std::ranges::subrange(first, std::find_if(first, keys.end(), outside));
}

Record KeyRecord(const SpaceName& space, const std::string& key) {
  Record record;
  if (space) record.mutable_key()->set_space(*space);
  record.mutable_key()->set_key(key);
  return record;
}

}  // namespace

void KeyHandler::Serve(Call call) {
  Operation& operation = *call.request.mutable_key();
  if (!call.space) {
    operation.set_key(absl::StrJoin(absl::StrSplit(operation.key(), '/', absl::SkipEmpty()), "/"));
  }
  if (operation.kind() == Operation::GET || operation.kind() == Operation::TRY_GET) {
    const State::Keys& keys = context_.state().keys(call.space);
    if (const auto found = keys.find(operation.key()); found != keys.end()) {
      return context_.Answer(call.id, Found(found->second, operation.keys_only()));
    }
    if (operation.kind() == Operation::TRY_GET) return context_.Answer(call.id);
    readers_.emplace(call.space, operation.key(), call.id);
    return context_.Hold(std::move(call));
  }

  const bool stores_reply = operation.kind() != Operation::LIST && !call.through_gateway();
  if (stores_reply) {
    const auto& stored_replies = context_.state().sessions().at(call.incarnation).stored_replies;
    if (const auto found = stored_replies.find(call.id.id); found != stored_replies.end()) {
      return context_.Answer(call.id, found->second);
    }
  }
  StatusOr<v1::Reply> result = operation.kind() == Operation::LIST ? List(call.space, operation)
                                                                   : Change(call.space, operation);
  v1::Reply reply = result.ok() ? *std::move(result) : Failed(result.status());
  if (stores_reply) {
    Record record;
    record.mutable_stored_reply()->set_incarnation(call.incarnation);
    record.mutable_stored_reply()->set_oldest_open(call.request.oldest_open());
    *record.mutable_stored_reply()->mutable_reply() = reply;
    record.mutable_stored_reply()->mutable_reply()->set_id(call.id.id);
    context_.Write(record);
  }
  context_.Answer(call.id, std::move(reply));
}

StatusOr<v1::Reply> KeyHandler::Change(const SpaceName& space, const Operation& operation) {
  const std::string& key = operation.key();
  const State::Keys& keys = context_.state().keys(space);
  const auto found = keys.find(key);
  const std::string* old = found == keys.end() ? nullptr : &found->second;
  v1::Reply reply;
  switch (operation.kind()) {
    case Operation::INSERT:
      if (old) return Error(StatusCode::kAlreadyExists, "key ", Quoted(key), " already exists");
      [[fallthrough]];
    case Operation::SET:
      HR_RETURN_IF_ERROR(Put(space, key, operation.value()));
      return reply;
    case Operation::APPEND:
      HR_RETURN_IF_ERROR(Put(space, key, (old ? *old : "") + operation.value()));
      return reply;
    case Operation::ADD: {
      int64_t sum = 0;
      if ((old && !absl::SimpleAtoi(*old, &sum)) ||
          __builtin_add_overflow(sum, operation.amount(), &sum)) {
        return Error(StatusCode::kFailedPrecondition, "cannot add ", operation.amount(), " to key ",
                     Quoted(key), ", which holds ", Quoted(*old),
                     ": the sum must be a 64-bit integer");
      }
      HR_RETURN_IF_ERROR(Put(space, key, absl::StrCat(sum)));
      reply.set_number(sum);
      return reply;
    }
    case Operation::COMPARE_AND_SET:
      if (operation.has_expected() ? old && *old == operation.expected() : !old) {
        HR_RETURN_IF_ERROR(Put(space, key, operation.value()));
        reply.set_number(1);
      } else if (old) {
        reply.set_value(*old);
      }
      return reply;
    case Operation::DELETE:
      reply.set_number(Delete(space, key));
      return reply;
    case Operation::POP:
      return old ? Pop(space, key, *old) : reply;
    default:
      return InvalidArgument("the operation on key ", Quoted(key), " is unknown");
  }
}

StatusOr<v1::Reply> KeyHandler::Pop(const SpaceName& space, const std::string& key,
                                    std::string_view items) {
  uint32_t size = 0;
  items.copy(reinterpret_cast<char*>(&size), sizeof size);
  if (items.size() < sizeof size + size) {
    return Error(StatusCode::kFailedPrecondition, "key ", Quoted(key), " does not hold a queue");
  }
  v1::Reply reply;
  reply.set_value(std::string(items.substr(sizeof size, size)));
  items.remove_prefix(sizeof size + size);
  Record record = KeyRecord(space, key);
  if (!items.empty()) record.mutable_key()->set_value(std::string(items));
  context_.Write(record);
  return reply;
}

StatusOr<v1::Reply> KeyHandler::List(const SpaceName& space, const Operation& operation) const {
  const std::string prefix =
      space || operation.key().empty() ? operation.key() : operation.key() + "/";
  v1::Reply reply;
  size_t bytes = 0;
  for (const auto& [key, value] : Under(context_.state().keys(space), prefix)) {
    bytes += StoredSize(key, operation.keys_only() ? 0 : value.size());
    if (bytes > kListBytesMax) {
      return Error(StatusCode::kResourceExhausted, "the keys under ", Quoted(prefix),
                   " hold more than the ", kListBytesMax, " bytes that one list may have");
    }
    v1::Reply::Entry& entry = *reply.add_entries();
    entry.set_key(key);
    if (!operation.keys_only()) entry.set_value(value);
  }
  return reply;
}

Status KeyHandler::Put(const SpaceName& space, const std::string& key, const std::string& value) {
  const State::Keys& keys = context_.state().keys(space);
  const auto old = keys.find(key);
  const size_t freed = old == keys.end() ? 0 : StoredSize(key, old->second.size());
  if (value.size() > kValueBytesMax) {
    return InvalidArgument("the value for ", Quoted(key), " would have ", value.size(),
                           " bytes; the limit is ", kValueBytesMax);
  }
  if (context_.state().key_bytes() - freed + StoredSize(key, value.size()) >
      context_.options.store_bytes_max) {
    return Error(StatusCode::kResourceExhausted, "there is no room for key ", Quoted(key),
                 ": the coordinator's --memory is ", context_.options.store_bytes_max, " bytes");
  }
  Record record = KeyRecord(space, key);
  record.mutable_key()->set_value(value);
  context_.Write(record);

  auto reader = readers_.lower_bound({space, key, {}});
  while (reader != readers_.end() && std::get<0>(*reader) == space && std::get<1>(*reader) == key) {
    if (const auto call = context_.held.find(std::get<2>(*reader)); call != context_.held.end()) {
      context_.Answer(call->first, Found(value, call->second.request.key().keys_only()));
    }
    reader = readers_.erase(reader);
  }
  return {};
}

int64_t KeyHandler::Delete(const SpaceName& space, const std::string& key) {
  const State::Keys& keys = context_.state().keys(space);
  std::vector<std::string> deleted(keys.count(key), key);
  if (!space) {
    for (const auto& [below, value] : Under(keys, key + "/")) deleted.push_back(below);
  }
  for (const std::string& each : deleted) context_.Write(KeyRecord(space, each));
  return std::ssize(deleted);
}

void KeyHandler::DropStaleReaders() {
  std::erase_if(readers_,
                [&](const auto& reader) { return !context_.held.contains(std::get<2>(reader)); });
}

}  // namespace headrace::coordination
