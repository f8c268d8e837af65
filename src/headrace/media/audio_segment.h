// A part of a sound file, at any rate, with its channels mixed or apart.
#pragma once

#include <cstdint>

#include "headrace/media/audio_decoder.h"

namespace headrace {

// Its places count frames at `rate`, as if the whole file had been resampled.
struct AudioSegment {
  int64_t rate = 0;
  bool mono = true;  // The mean of the channels.
  int64_t start = 0;
  int64_t frames = 0;
};

// The length of the whole file at `rate`, rounded up.
int64_t FramesAtRate(const AudioInfo& info, int64_t rate);

// Decodes only the segment, which must lie in the file, and what the resampler needs around it.
// Channel c is written at result + c * stride.
Status ReadSegment(AudioDecoder& decoder, const AudioSegment& segment, float* result,
                   int64_t stride);

// Decodes all of a file and keeps nothing. A DataError if any part of it is bad.
Status CheckAudioFile(std::string_view bytes);

}  // namespace headrace
