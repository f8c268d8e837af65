// DecodeImage::reduce, and the decoder's part in it.
#include <algorithm>
#include <cmath>

#include <gtest/gtest.h>

#include "headrace/media/image_decoder.h"
#include "headrace/media/image_testing.h"

namespace headrace {
namespace {

TestImage ReadReduced(std::string_view file, size_t own_scan_bytes_min, int factor,
                      const Box& box) {
  const auto decoder = NewJpegDecoder(own_scan_bytes_min);
  EXPECT_TRUE(decoder->ReadHeader(file, 3).ok());
  decoder->Reduce(factor);
  Scratch scratch;
  const ImageView view = decoder->ReadPixels(box, scratch).value();
  TestImage image{view.size};
  for (int y = 0; y < view.size.height; ++y) {
    image.bytes.insert(image.bytes.end(), view.Row(y), view.Row(y) + RowBytes(view.size));
  }
  return image;
}

TEST(JpegReduce, ABoxEqualsThatOfLibjpegsWholeImage) {
  constexpr std::pair<int, int> kSamplings[] = {{1, 1}, {2, 1}, {1, 2}, {2, 2},
                                                {4, 1}, {1, 4}, {3, 2}};
  for (int seed = 0; seed < 420; ++seed) {
    Random random(seed);
    const ImageSize size{Between(random, 1, 130), Between(random, 1, 130),
                         std::array{3, 3, 3, 1, 4}[seed % 5]};
    const std::string file =
        EncodeJpeg(Noise(size, random), {.horizontal_sampling = kSamplings[seed % 7].first,
                                         .vertical_sampling = kSamplings[seed % 7].second,
                                         .progressive = seed % 4 == 0,
                                         .restart_interval = seed % 8 == 1 ? 3 : 0,
                                         .quality = Between(random, 20, 100)});
    const int factor = 2 << seed % 3;
    const int height = (size.height + factor - 1) / factor;
    const int width = (size.width + factor - 1) / factor;
    const TestImage whole = ReadReduced(file, SIZE_MAX, factor, {{0, height}, {0, width}});
    for (int trial = 0; trial < 3; ++trial) {
      const int top = Between(random, 0, height - 1);
      const int left = Between(random, 0, width - 1);
      const Box box{{top, Between(random, 1, height - top)},
                    {left, Between(random, 1, width - left)}};
      const PadImage cut{-left, -top, box.columns.end() - width, box.rows.end() - height};
      const TestImage expected = RunProgram({.ops = {cut}}, whole.input()).value();
      ForEachSimdTarget(
          [&] { EXPECT_TRUE(ReadReduced(file, 0, factor, box) == expected) << "seed " << seed; });
    }
  }
}

// A shift by one pixel of the full image changes a ramp by two levels.
TEST(JpegReduce, ShiftsNothing) {
  for (int seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const ImageSize size{Between(random, 110, 127), Between(random, 110, 127), 1};
    TestImage ramp{size};
    for (int i = 0; i < size.height * size.width; ++i) {
      ramp.bytes.push_back(static_cast<uint8_t>(2 * (seed % 2 ? i / size.width : i % size.width)));
    }
    const std::string file = EncodeJpeg(ramp, {1, 1});
    const int side = Between(random, 8, 40);
    const auto kind = seed % 3 == 0 ? Interpolation::kBicubic : Interpolation::kBilinear;
    const std::vector<ImageOp> ops = {RandomFlip{0.5},          RandomCrop{101, 99},
                                      RandomFlip{0.5, true},    Resize{side, side, kind},
                                      PadImage{-2, -2, -2, -2}, RandomFlip{0.5}};
    const auto run = [&](bool reduce) {
      return RunProgram({DecodeImage{.channels = 1, .reduce = reduce}, ops}, {file}, 8 * seed)
          ->bytes;
    };
    const std::vector<uint8_t> exact = run(false);
    const std::vector<uint8_t> reduced = run(true);
    ASSERT_EQ(reduced.size(), exact.size());
    double shift = 0;
    for (size_t i = 0; i < exact.size(); ++i) shift += reduced[i] - exact[i];
    ASSERT_LT(std::abs(shift) / exact.size(), 1.1) << "seed " << seed;
  }
}

TEST(JpegReduce, LaterOperationsChangeNothingByBeingFused) {
  Random source(1);
  const std::string file = EncodeJpeg(Noise({131, 157, 3}, source));
  const DecodeImage decode{.reduce = true};
  for (int seed = 0; seed < 500; ++seed) {
    Random random(seed);
    const ImageOp first = RandomResizedCrop{Between(random, 1, 40), Between(random, 1, 40)};
    std::vector<ImageOp> ops = RandomOps(random, 3, 30);
    const TestImage resized = RunProgram({decode, {first}}, {file}, seed).value();
    const TestImage expected = RunProgram({.ops = ops}, resized.input(), seed + 1).value();
    ops.insert(ops.begin(), first);
    ASSERT_EQ(RunProgram({decode, ops}, {file}, seed).value(), expected) << "seed " << seed;
  }
}

}  // namespace
}  // namespace headrace
