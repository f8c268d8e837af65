#pragma once

#include <optional>

#include "headrace/compat/tf_data/gateway/wire.h"
#include "headrace/service/worker/job_runner.h"

namespace headrace::compat::tf_data {

// An element, ready to be sent.
struct Item {
  rpc::Pieces response;
  Position before;
  Position after;
};

// How many of a lane's outputs lie before a position.
inline uint64_t CountBefore(const Position& position) { return position.empty() ? 0 : position[0]; }
inline uint64_t CountBefore(const v1::Position& position) {
  return position.words().empty() ? 0 : position.words(0);
}

// One lane's next responses.
//
// A position is the count of the lane's outputs, and then the position of the plan's lane, if it
// has one.
struct EncodedChunk {
  std::vector<Item> items;
  Position next;
  std::optional<Status> end;  // Set if nothing follows. OK unless an error is why.
};

// What a service::LaneRunner is to do for a stretch. None at the lane's end.
std::optional<service::LaneWork> WorkFrom(const Plan& plan, const Position& from,
                                          uint64_t count_max);
// Encodes what it has computed, of which the first `skip` outputs of the lane are left out.
EncodedChunk EncodeChunk(const Position& from, const service::LaneResult& result, uint64_t skip);

}  // namespace headrace::compat::tf_data
