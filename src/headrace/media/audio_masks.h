// SpecAugment's masks: bands of a spectrogram that are set to one value.
#pragma once

#include <cstdint>
#include <optional>

#include "headrace/base/random.h"

namespace headrace {

// It has at least one value.
struct Spectrogram {
  float* values = nullptr;
  int64_t mels = 0;
  int64_t frames = 0;
  bool time_first = false;
};

struct SpectrogramMasks {
  struct Bands {
    int64_t count = 0;
    int64_t width_max = 0;  // Each width is drawn from zero to this, and then a place that fits.
  };

  Bands frequency;
  Bands time;
  std::optional<float> fill;  // None: the mean.
};

// The number of frames before those at the end that have one value throughout, as padding and
// digital silence do. If all frames are so, it counts them all.
int64_t FramesBeforePadding(const Spectrogram& spectrogram);

// Reads and changes only the first `frames`.
void MaskSpectrogram(const Spectrogram& spectrogram, int64_t frames, const SpectrogramMasks& masks,
                     Random& random);

}  // namespace headrace
