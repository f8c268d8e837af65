#include "headrace/media/audio_mel.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace headrace {
namespace {

// Slaney's scale is linear up to 1 kHz, which is 15 mels, and then has 27 mels for a factor of 6.4.
constexpr double kSlaneyKneeHz = 1000;
constexpr double kSlaneyKneeMels = 15;

double HzToMels(double hz, bool is_htk) {
  if (is_htk) return 2595 * std::log10(1 + hz / 700);
  if (hz < kSlaneyKneeHz) return hz / kSlaneyKneeHz * kSlaneyKneeMels;
  return kSlaneyKneeMels + 27 * std::log(hz / kSlaneyKneeHz) / std::log(6.4);
}

double MelsToHz(double mels, bool is_htk) {
  if (is_htk) return 700 * (std::pow(10, mels / 2595) - 1);
  if (mels < kSlaneyKneeMels) return mels / kSlaneyKneeMels * kSlaneyKneeHz;
  return kSlaneyKneeHz * std::pow(6.4, (mels - kSlaneyKneeMels) / 27);
}

// A triangle from the peak of the filter below it to that of the one above.
MelPlan::Filter MelFilter(const MelSettings& settings, int number) {
  const double lowest = HzToMels(settings.f_min, settings.is_htk);
  const double step = (HzToMels(settings.f_max, settings.is_htk) - lowest) / (settings.mels + 1);
  const auto corner = [&](int i) {
    return MelsToHz(lowest + step * (number + i), settings.is_htk);
  };
  const double low = corner(0);
  const double peak = corner(1);
  const double high = corner(2);
  const double height = settings.has_unit_area ? 2 / (high - low) : 1;
  MelPlan::Filter filter;
  for (int bin = 0; bin <= settings.n_fft / 2; ++bin) {
    const double hz = static_cast<double>(bin * settings.rate) / settings.n_fft;
    const double weight = std::min((hz - low) / (peak - low), (high - hz) / (high - peak));
    // On a corner, only the rounding of this machine's pow would decide what is left.
    if (!(weight > 1e-9)) continue;
    if (filter.weights.empty()) filter.first_bin = bin;
    filter.weights.push_back(static_cast<float>(weight * height));
  }
  return filter;
}

// Periodic, and in the middle of n_fft values.
std::vector<float> MelWindow(const MelSettings& settings) {
  constexpr std::array<double, 3> kCosineTerms[] = {
      {0.5, 0.5, 0}, {0.54, 0.46, 0}, {0.42, 0.5, 0.08}, {1, 0, 0}};
  const auto [a, b, c] = kCosineTerms[static_cast<int>(settings.window)];
  std::vector<float> window(settings.n_fft);
  for (int i = 0; i < settings.window_length; ++i) {
    const double angle = 2 * std::numbers::pi * i / settings.window_length;
    window[(settings.n_fft - settings.window_length) / 2 + i] =
        static_cast<float>(a - b * std::cos(angle) + c * std::cos(2 * angle));
  }
  return window;
}

}  // namespace

MelPlan::MelPlan(const MelSettings& mel_settings)
    : settings(mel_settings),
      window(MelWindow(settings)),
      fft_size(settings.n_fft % 2 == 0 ? settings.n_fft / 2 : settings.n_fft) {
  for (int k = 0; k < settings.n_fft; ++k) {
    roots.emplace_back(std::polar(1.0, -2 * std::numbers::pi * k / settings.n_fft));
  }
  int rest = fft_size;
  for (; rest % 4 == 0; rest /= 4) radices.push_back(4);
  for (int factor = 2; rest > 1; ++factor) {
    for (; rest % factor == 0; rest /= factor) radices.push_back(factor);
  }
  for (int i = 0; i < settings.mels; ++i) filters.push_back(MelFilter(settings, i));
}

int64_t MelPlan::Frames(int64_t samples) const {
  const int64_t padding = settings.padding == MelSettings::Padding::kNone ? 0 : settings.n_fft / 2;
  const int64_t spare = samples + 2 * padding - settings.n_fft;
  if (samples == 0 || spare < 0) return 0;
  return spare / settings.hop + (settings.log == MelSettings::Log::kWhisper ? 0 : 1);
}

int64_t MelPlan::RealFrames(int64_t samples) const {
  // Whisper's attention mask has every frame whose middle is in the sound.
  return Frames(samples + (settings.log == MelSettings::Log::kWhisper ? settings.hop - 1 : 0));
}

}  // namespace headrace
