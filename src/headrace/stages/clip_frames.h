// Which frames of a video make a clip.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "headrace/base/random.h"
#include "headrace/base/status.h"
#include "headrace/proto/video.pb.h"

namespace headrace {

// The frames' numbers, in the clip's order. `times` is Video::Times(). `start` is not negative, and
// is set if `settings` give it or its field. A DataError if the clip does not fit into the video.
StatusOr<std::vector<int64_t>> ChooseClipFrames(const v1::DecodeVideo& settings,
                                                std::span<const double> times,
                                                std::optional<double> start, Random random);

}  // namespace headrace
