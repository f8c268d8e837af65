#include "headrace/media/video_frame.h"

#include <gtest/gtest.h>

#include <vector>

#include "headrace/base/random.h"
#include "headrace/media/image_testing.h"

namespace headrace {
namespace {

// Even samples with more bits than the frame claims.
TEST(VideoFrame, ConvertsAlikeOnEveryCpu) {
  Random random(5);
  for (int round = 0; round < 200; ++round) {
    VideoFrame frame;
    frame.height = 3;
    frame.width = 1 + static_cast<int>(random.Below(100));
    frame.bits = std::array{8, 8, 10, 16}[random.Below(4)];
    frame.chroma_shift_x = static_cast<int>(random.Below(3));
    frame.matrix = std::array{1, 6, 9}[random.Below(3)];
    frame.is_full_range = random.Below(2) == 1;
    std::array<std::vector<uint16_t>, 3> samples;
    for (size_t i = 0; i < samples.size(); ++i) {
      for (int n = 0; n < 3 * frame.width; ++n) samples[i].push_back(random.Next());
      frame.planes[i] = {reinterpret_cast<const uint8_t*>(samples[i].data()),
                         ptrdiff_t{2} * frame.width};
    }
    std::vector<uint8_t> first;
    ForEachSimdTarget([&] {
      std::vector<uint8_t> pixels(PackedBytes(UprightSize(frame)));
      ASSERT_TRUE(ConvertToRgb(frame, pixels.data()).ok());
      if (first.empty()) first = pixels;
      EXPECT_EQ(pixels, first) << "round " << round;
    });
  }
}

}  // namespace
}  // namespace headrace
