#include "headrace/graph/rendezvous.h"

#include <charconv>

#include "absl/strings/str_split.h"

namespace headrace::graph {
namespace {

// MurmurHash64A, with TensorFlow's seed.
uint64_t Murmur(std::string_view text) {
  constexpr uint64_t kFactor = 0xc6a4a7935bd1e995;
  const auto fold = [](uint64_t x) { return x ^ (x >> 47); };
  uint64_t hash = 0xdecafcaffe ^ (text.size() * kFactor);
  while (!text.empty()) {
    uint64_t word = 0;
    const size_t size = text.copy(reinterpret_cast<char*>(&word), sizeof word);
    hash = (hash ^ (size == sizeof word ? fold(word * kFactor) * kFactor : word)) * kFactor;
    text.remove_prefix(size);
  }
  return fold(fold(hash) * kFactor);
}

uint64_t Combine(uint64_t a, uint64_t b) {
  return a ^ (b + 0x9e3779b97f4a7800 + (a << 10) + (a >> 4));
}

}  // namespace

StatusOr<DeviceEdge> DeviceEdge::OfKey(std::string_view key) {
  const std::vector<absl::string_view> parts = absl::StrSplit(Piece(key), absl::MaxSplits(';', 5));
  uint64_t incarnation = 0;
  if (parts.size() != 5 || parts[1].empty() ||
      std::from_chars(parts[1].begin(), parts[1].end(), incarnation, 16).ptr != parts[1].end()) {
    return InvalidArgument(Quoted(key), " is not a rendezvous key");
  }
  return DeviceEdge{std::string(parts[0]), incarnation, std::string(parts[2]),
                    std::string(parts[3])};
}

StatusOr<DeviceEdge> DeviceEdge::OfNode(const Node& node) {
  ops::AttrReader attrs(node.attrs);
  DeviceEdge edge{attrs.String("send_device"),
                  static_cast<uint64_t>(attrs.Int("send_device_incarnation")),
                  attrs.String("recv_device"), attrs.String("tensor_name"),
                  attrs.Bool("client_terminated", false)};
  HR_RETURN_IF_ERROR(attrs.status());
  return edge;
}

Attrs DeviceEdge::ToAttrs() const {
  return {{"send_device", Attr::String(sender)},
          {"send_device_incarnation", Attr::Int(static_cast<int64_t>(incarnation))},
          {"recv_device", Attr::String(receiver)},
          {"tensor_name", Attr::String(name)},
          {"client_terminated", Attr::Bool(client_terminated)}};
}

std::string DeviceEdge::Prefix() const {
  return absl::StrCat(sender, ";", absl::Hex(incarnation, absl::kZeroPad16), ";", receiver, ";",
                      name, ";");
}

uint64_t FrameId(uint64_t parent_id, uint64_t parent_iteration, std::string_view name) {
  return Combine(parent_id, Combine(parent_iteration, Murmur(name)));
}

Status Rendezvous::Send(const std::string& key, Value value) {
  std::unique_lock lock(mutex_);
  HR_RETURN_IF_ERROR(aborted_.status());
  const auto [found, is_new] = entries_.try_emplace(key);
  if (is_new) {
    found->second.value = std::move(value);
    return {};
  }
  if (!found->second.receiver) return InvalidArgument(Quoted(key), " is sent twice");
  const auto entry = entries_.extract(found);
  lock.unlock();
  entry.mapped().receiver(std::move(value));
  return {};
}

void Rendezvous::Receive(const std::string& key, Receiver receiver) {
  std::unique_lock lock(mutex_);
  StatusOr<Value> result = Value();
  if (aborted_.cancelled()) {
    result = aborted_.status();
  } else if (const auto [found, is_new] = entries_.try_emplace(key); is_new) {
    found->second.receiver = std::move(receiver);
    return;
  } else if (found->second.receiver) {
    result = InvalidArgument(Quoted(key), " is awaited twice");
  } else {
    result = std::move(entries_.extract(found).mapped().value);
  }
  lock.unlock();
  receiver(std::move(result));
}

void Rendezvous::Abort(const Status& reason) {
  aborted_.Cancel(reason);
  const Status first = aborted_.status();
  std::unique_lock lock(mutex_);
  const auto entries = std::exchange(entries_, {});
  lock.unlock();
  for (const auto& [key, entry] : entries) {
    if (entry.receiver) entry.receiver(first);
  }
}

bool Rendezvous::Has(const std::string& key) const {
  std::lock_guard lock(mutex_);
  return entries_.contains(key);
}

bool Rendezvous::empty() const {
  std::lock_guard lock(mutex_);
  return entries_.empty();
}

}  // namespace headrace::graph
