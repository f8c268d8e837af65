#include "headrace/media/audio_mel.h"

#include <gtest/gtest.h>

#include "headrace/base/random.h"
#include "headrace/media/image_testing.h"

namespace headrace {
namespace {

std::vector<float> LogMelOf(const MelSettings& settings, std::span<const float> sound,
                            int64_t length) {
  const MelPlan plan(settings);
  std::vector<float> result(plan.Frames(length) * settings.mels, NAN);
  ComputeLogMel(plan, sound, length, result.data());
  return result;
}

std::vector<float> NoiseSound(size_t length) {
  Random random(length);
  std::vector<float> sound(length);
  for (float& sample : sound) sample = static_cast<float>(random.Uniform(-1, 1));
  return sound;
}

TEST(LogMel, IsTheSameOnEveryCpu) {
  const std::vector<float> sound = NoiseSound(3001);
  for (const MelSettings& settings :
       {MelSettings{.log = MelSettings::Log::kWhisper},
        MelSettings{
            .n_fft = 441, .is_power = false, .log = MelSettings::Log::kDecibels, .range = 9},
        MelSettings{.n_fft = 960, .offset = 1e-6F, .time_first = true}}) {
    const std::vector<float> expected = LogMelOf(settings, sound, 5000);
    ForEachSimdTarget([&] { EXPECT_EQ(LogMelOf(settings, sound, 5000), expected); });
  }
}

TEST(LogMel, GivesForPaddingWhatZerosGive) {
  const MelSettings settings{.n_fft = 16,
                             .hop = 4,
                             .window_length = 16,
                             .window = MelSettings::Window::kRectangular,
                             .mels = 3};
  for (size_t length = 1; length <= 64; ++length) {
    const std::vector<float> sound = NoiseSound(length);
    std::vector<float> padded = sound;
    padded.resize(64);
    EXPECT_EQ(LogMelOf(settings, sound, 64), LogMelOf(settings, padded, 64)) << length;
  }
}

}  // namespace
}  // namespace headrace
