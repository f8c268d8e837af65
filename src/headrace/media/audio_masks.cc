#include "headrace/media/audio_masks.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>

namespace headrace {
namespace {

struct SpectrogramBand {
  int64_t first = 0;
  int64_t size = 0;
};

// Visits the values in both bands, as runs that lie side by side in memory.
template <typename Visit>
void ForEachSpectrogramRun(const Spectrogram& spectrogram, SpectrogramBand mels,
                           SpectrogramBand frames, Visit visit) {
  const auto [rows, columns] =
      spectrogram.time_first ? std::pair(frames, mels) : std::pair(mels, frames);
  const int64_t stride = spectrogram.time_first ? spectrogram.mels : spectrogram.frames;
  for (int64_t row = rows.first; row < rows.first + rows.size; ++row) {
    visit(std::span<float>(spectrogram.values + row * stride + columns.first, columns.size));
  }
}

float SpectrogramMean(const Spectrogram& spectrogram, int64_t frames) {
  std::array<double, 8> sums{};  // Several, so that no addition waits for the one before.
  ForEachSpectrogramRun(spectrogram, {0, spectrogram.mels}, {0, frames}, [&](std::span<float> run) {
    for (; run.size() >= sums.size(); run = run.subspan(sums.size())) {
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += run[i];
    }
    for (const float value : run) sums[0] += value;
  });
  const double sum = std::accumulate(sums.begin(), sums.end(), 0.0);
  return static_cast<float>(sum / static_cast<double>(spectrogram.mels * frames));
}

SpectrogramBand DrawSpectrogramBand(int64_t width_max, int64_t length, Random& random) {
  const auto width = static_cast<int64_t>(random.Below(std::min(width_max, length) + 1));
  return {static_cast<int64_t>(random.Below(length - width + 1)), width};
}

}  // namespace

int64_t FramesBeforePadding(const Spectrogram& spectrogram) {
  const float padding = spectrogram.values[spectrogram.mels * spectrogram.frames - 1];
  const int64_t rows = spectrogram.time_first ? 1 : spectrogram.mels;
  const int64_t frame_step = spectrogram.time_first ? spectrogram.mels : 1;
  int64_t real = 0;  // In values of a row.
  for (int64_t row = 0; row < rows; ++row) {
    const float* values = spectrogram.values + row * spectrogram.frames;
    int64_t end = spectrogram.frames * frame_step;
    while (end > real && values[end - 1] == padding) --end;
    real = end;
  }
  return real == 0 ? spectrogram.frames : (real + frame_step - 1) / frame_step;
}

void MaskSpectrogram(const Spectrogram& spectrogram, int64_t frames, const SpectrogramMasks& masks,
                     Random& random) {
  if (frames == 0) return;
  const float value = masks.fill ? *masks.fill : SpectrogramMean(spectrogram, frames);
  const auto fill = [&](std::span<float> run) { std::ranges::fill(run, value); };
  for (int64_t i = 0; i < masks.frequency.count; ++i) {
    const auto band = DrawSpectrogramBand(masks.frequency.width_max, spectrogram.mels, random);
    ForEachSpectrogramRun(spectrogram, band, {0, frames}, fill);
  }
  for (int64_t i = 0; i < masks.time.count; ++i) {
    const auto band = DrawSpectrogramBand(masks.time.width_max, frames, random);
    ForEachSpectrogramRun(spectrogram, {0, spectrogram.mels}, band, fill);
  }
}

}  // namespace headrace
