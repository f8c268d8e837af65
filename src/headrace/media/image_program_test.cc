#include "headrace/media/image_program.h"

#include <cmath>
#include <thread>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <spng.h>

#include "headrace/media/image_testing.h"

namespace headrace {
namespace {

TestImage OneAtATime(const std::vector<ImageOp>& ops, TestImage image, uint64_t key) {
  for (const ImageOp& op : ops) image = RunProgram({.ops = {op}}, image.input(), key++).value();
  return image;
}

TEST(ImageProgram, FlipMirrorsPixelsAndKeepsChannels) {
  const TestImage image{{2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8}};
  EXPECT_EQ(RunProgram({.ops = {RandomFlip{1}}}, image.input()).value(),
            (TestImage{{2, 2, 2}, {3, 4, 1, 2, 7, 8, 5, 6}}));
  EXPECT_EQ(RunProgram({.ops = {RandomFlip{0}}}, image.input()).value(), image);
}

TEST(ImageProgram, CenterCropPadsOneAxisWhileCroppingTheOther) {
  const TestImage image{{3, 2, 1}, {1, 2, 3, 4, 5, 6}};
  EXPECT_EQ(RunProgram({.ops = {CenterCrop{1, 5}}}, image.input()).value(),
            (TestImage{{1, 5, 1}, {0, 3, 4, 0, 0}}));
}

TEST(ImageProgram, FusedEqualsOneAtATime) {
  for (int seed = 0; seed < 4000; ++seed) {
    Random random(seed);
    const TestImage image =
        Noise({Between(random, 1, 40), Between(random, 1, 40), 1 + seed % 4}, random);
    const std::vector<ImageOp> ops = RandomOps(random, 6, 40);
    ASSERT_EQ(RunProgram({.ops = ops}, image.input(), seed).value(), OneAtATime(ops, image, seed))
        << "seed " << seed;
  }
}

TEST(ImageProgram, FusedDecodeEqualsOneAtATimeOnManyThreads) {
  Random source(1);
  const TestImage image = Noise({67, 93, 3}, source);
  const std::string files[] = {EncodeJpeg(image), EncodeJpeg(image, {.progressive = true}),
                               EncodePng(67, 93, SPNG_COLOR_TYPE_TRUECOLOR, 8, false, image.bytes),
                               EncodeWebp(image, false)};
  std::vector<std::jthread> threads;
  for (const std::string& file : files) {
    threads.emplace_back([&file] {
      for (int seed = 0; seed < 200; ++seed) {
        Random random(seed);
        const int channels = seed % 2 == 0 ? 1 : 3;
        const std::vector<ImageOp> ops = RandomOps(random, 4, 80);
        ASSERT_EQ(RunProgram({DecodeImage{channels}, ops}, {file}, seed).value(),
                  OneAtATime(ops, Decode(file, channels).value(), seed))
            << "seed " << seed;
      }
    });
  }
}

TEST(ImageProgram, WorksAfterReleasingTheScratchOfAHugeImage) {
  const TestImage dot{{1, 1, 4}, {1, 2, 3, 4}};
  for (const int side : {2101, 5, 2101, 5}) {
    const ImageProgram program{
        .ops = {Resize{side, side}, CenterCrop{side + 1, side}, CenterCrop{1, 1}}};
    EXPECT_EQ(RunProgram(program, dot.input()).value(), dot);
  }
}

TEST(ImageProgram, RefusesPixelsOfABadShape) {
  for (const ImageSize size :
       {ImageSize{0, 1, 1}, ImageSize{1, 1, 5}, ImageSize{2, 2, 1}, ImageSize{-1, -5, 1}}) {
    EXPECT_EQ(RunProgram({}, {"12345", size}).status().code(), StatusCode::kDataLoss);
  }
}

TEST(ImageProgram, PassesOnTheErrorOfTheDestination) {
  const auto refuse = [](const ImageSize&) -> StatusOr<char*> { return Unavailable("full"); };
  EXPECT_EQ(RunImageProgram({}, {"1", {1, 1, 1}}, {}, refuse).status(), Unavailable("full"));
}

}  // namespace
}  // namespace headrace
