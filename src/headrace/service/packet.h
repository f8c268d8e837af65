// The packets that readers, workers and the dispatcher exchange, and helpers for their fields.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/pipeline/cursor.h"
#include "headrace/proto/data.pb.h"
#include "headrace/tensor/element.h"

namespace headrace::service {

inline constexpr char kDispatcherMethod[] = "/headrace.v1.Dispatcher/Connect";
inline constexpr char kWorkerMethod[] = "/headrace.v1.Worker/Read";

// Identifies one connection (a link) within one event loop. Never reused.
enum class LinkId : uint64_t { kNone = 0 };
enum class WorkerId : uint64_t { kNone = 0 };

struct Packet {
  v1::Header header;
  std::vector<Element> elements;
};

// The packets, closes and log lines that a state machine asks its event loop to carry out.
struct Effects {
  // Returns the new packet, to be filled in.
  Packet& Send(LinkId link) { return send.emplace_back(link, Packet()).second; }

  std::vector<std::pair<LinkId, Packet>> send;
  std::vector<std::pair<LinkId, Status>> close;
  std::vector<std::string> log;
};

v1::Fault ToFault(const Status& status);
Status FromFault(const v1::Fault& fault);

// Adds nothing if there is nothing to count.
void AddFlaws(v1::Batches& batches, uint32_t element, const Flaws& flaws);
// One for each of `count` elements.
std::vector<Flaws> FlawsOf(const v1::Batches& batches, size_t count);

inline Position ToPosition(const v1::Position& position) {
  return {position.words().begin(), position.words().end()};
}
inline void SetPosition(v1::Position& target, const Position& position) {
  target.mutable_words()->Assign(position.begin(), position.end());
}

// A lane as a map's key.
using LaneKey = std::tuple<uint64_t, uint32_t, uint64_t>;
inline LaneKey KeyOf(const v1::LaneRef& lane) {
  return {lane.epoch(), lane.lane(), lane.variant()};
}

// The error for a lane that gave other samples when it ran again.
Status ReplayDiffers(uint32_t lane, uint64_t index);

// How often the dispatcher repeats a Header.recall while it still wants the lanes.
inline constexpr Duration kRecallInterval = std::chrono::milliseconds(500);
// The log line for when other consumers take over a lost consumer's lanes.
std::string DescribeTakeover(const v1::Absence& absence);

// Durations in messages. An absurd value is clamped, so that sums of them cannot overflow.
inline uint64_t Nanoseconds(Duration time) { return std::chrono::nanoseconds(time).count(); }
inline uint32_t Milliseconds(Duration time) {
  return static_cast<uint32_t>(std::min<int64_t>(time / std::chrono::milliseconds(1), UINT32_MAX));
}
inline Duration FromNanoseconds(uint64_t count) {
  return std::chrono::nanoseconds(std::min(count, uint64_t{1} << 61));
}

// A job's id as status shows it (12 hex digits), and as logs show it ("job " and those digits).
std::string ShortJobId(const std::string& job_id);
std::string JobLabel(const std::string& job_id);

}  // namespace headrace::service
