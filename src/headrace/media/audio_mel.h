// Log-mel spectrograms. A frame here is one window of the sound, and one column of the result.
#pragma once

#include <complex>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace headrace {

struct MelSettings {
  enum class Window { kHann, kHamming, kBlackman, kRectangular };
  // Unless there is no padding, frame t has its middle at sample t * hop.
  enum class Padding { kNone, kReflect, kZeros };
  // kWhisper is log10, from 8 below its largest value, as (x + 4) / 4, without the last frame.
  enum class Log { kNone, kNatural, kTen, kDecibels, kWhisper };

  int64_t rate = 16000;
  int n_fft = 400;
  int hop = 160;
  int window_length = 400;  // At most n_fft.
  Window window = Window::kHann;
  Padding padding = Padding::kReflect;
  bool is_power = true;  // Otherwise the filters get the magnitudes.
  int mels = 80;
  double f_min = 0;
  double f_max = 8000;
  bool is_htk = false;        // Otherwise Slaney's scale.
  bool has_unit_area = true;  // Otherwise each filter has a peak of 1.
  Log log = Log::kNatural;
  float floor = 1e-10F;  // The logarithm is taken of max(x + offset, floor).
  float offset = 0;
  std::optional<float> range;  // No value is further below the largest.
  bool time_first = false;
};

// The tables for some settings. Thread-safe.
struct MelPlan {
  struct Filter {
    int first_bin = 0;
    std::vector<float> weights;
  };

  explicit MelPlan(const MelSettings& mel_settings);

  // Of a sound of that length. It is zero if the sound is too short for one.
  int64_t Frames(int64_t samples) const;
  // Of a sound that is padded to a greater length, those that are not of the padding.
  int64_t RealFrames(int64_t samples) const;

  MelSettings settings;
  std::vector<float> window;               // Of n_fft values.
  std::vector<std::complex<float>> roots;  // exp(-2 pi i k / n_fft)
  // An even number of real values is transformed as half as many complex ones.
  int fft_size = 0;
  std::vector<int> radices;  // The factors of fft_size.
  std::vector<Filter> filters;
};

// Takes `sound` to be padded with zeros to `length`, and writes [mels, plan.Frames(length)], or its
// transpose. There must be a frame. The result is the same on every CPU.
void ComputeLogMel(const MelPlan& plan, std::span<const float> sound, int64_t length,
                   float* result);

}  // namespace headrace
