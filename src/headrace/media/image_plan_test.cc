#include "headrace/media/image_plan.h"

#include <algorithm>
#include <cmath>

#include <gtest/gtest.h>

namespace headrace {
namespace {

StatusOr<ImagePlan> Plan(const std::vector<ImageOp>& ops, int height, int width, uint64_t key = 0) {
  return PlanImageOps(ops, std::vector<uint64_t>(ops.size(), key), {height, width, 3});
}

TEST(ImagePlan, ShorterSideResizeRoundsTheLongerSideDown) {
  EXPECT_EQ(Plan({Resize{256}}, 375, 500)->passes[0].to, (ImageSize{256, 341, 3}));
  EXPECT_EQ(Plan({Resize{224}}, 500, 375)->passes[0].to, (ImageSize{298, 224, 3}));
}

TEST(ImagePlan, ShorterSideResizeOfASliverIsADataError) {
  EXPECT_EQ(Plan({Resize{256}}, 1, 1000).status().code(), StatusCode::kDataLoss);
  EXPECT_EQ(Plan({Resize{16384}}, 1 << 20, 1).status().code(), StatusCode::kDataLoss);
}

TEST(ImagePlan, CenterCropRoundsHalvesToEven) {
  EXPECT_EQ(Plan({CenterCrop{4, 4}}, 9, 11)->source, (Box{{2, 4}, {4, 4}}));
}

TEST(ImagePlan, ResizeCropAndFlipAreOnePassOverPartOfTheSource) {
  const ImagePlan plan = Plan({Resize{256}, CenterCrop{224, 224}, RandomFlip{1}}, 375, 500).value();
  ASSERT_EQ(plan.passes.size(), 1);
  EXPECT_EQ(plan.passes[0].window, (Box{{16, 224}, {58, 224}}));
  EXPECT_EQ(plan.source, (Box{{23, 329}, {84, 330}}));
}

TEST(ImagePlan, APaddedCropReadsOnlyWhatItShows) {
  const PadImage pad{.left = 6, .top = 2, .mode = PadMode::kReflect};
  const PadImage corner{.right = -102, .bottom = -97};
  EXPECT_EQ(Plan({pad, corner}, 100, 100)->source, (Box{{0, 3}, {3, 4}}));
}

TEST(ImagePlan, ReportsPaddingCropAndFlip) {
  const PadImage pad{1, 2, 3, 4, PadMode::kEdge};
  const auto steps = Plan({RandomCrop{16, 24, pad}, RandomFlip{1, true}}, 10, 20)->steps;
  ASSERT_EQ(steps.size(), 3);
  EXPECT_EQ(steps[0].kind, ImageStep::Kind::kPad);
  EXPECT_EQ(steps[0].box, (Box{{2, 10}, {1, 20}}));
  EXPECT_EQ(steps[0].pad_mode, PadMode::kEdge);
  EXPECT_EQ(steps[1].box, (Box{{0, 16}, {0, 24}}));
  EXPECT_EQ(steps[2].kind, ImageStep::Kind::kFlipRows);
}

TEST(ImagePlan, ReducesNoFurtherThanTheFirstResizeOnEitherAxis) {
  const auto reduction = [](const std::vector<ImageOp>& ops) {
    return PlanImageOps(ops, std::vector<uint64_t>(ops.size()), {400, 800, 3}, Point{})->reduction;
  };
  EXPECT_EQ(reduction({Resize{201}}), 1);
  EXPECT_EQ(reduction({Resize{200}}), 2);
  EXPECT_EQ(reduction({Resize{10, 200}}), 4);
  EXPECT_EQ(reduction({Resize{1}}), 8);
  EXPECT_EQ(reduction({CenterCrop{100, 100}, Resize{50}}), 2);
  EXPECT_EQ(reduction({Resize{400}, Resize{1}}), 1);
  EXPECT_EQ(reduction({Resize{1, 1, Interpolation::kNearest}}), 1);
}

TEST(ImagePlan, RandomBoxesCoverTheirRangesAndNoMore) {
  double share_min = 1;
  double share_max = 0;
  for (int key = 0; key < 2000; ++key) {
    const auto [rows, columns] = Plan({RandomResizedCrop{224, 224}}, 375, 500, key)->source;
    ASSERT_TRUE(rows.begin >= 0 && rows.end() <= 375 && columns.begin >= 0 && columns.end() <= 500);
    ASSERT_NEAR(std::log(1.0 * columns.length / rows.length), 0, std::log(4.0 / 3) + 0.01);
    const double share = rows.length * columns.length / (375.0 * 500);
    share_min = std::min(share_min, share);
    share_max = std::max(share_max, share);
  }
  EXPECT_NEAR(share_min, 0.08, 0.003);
  EXPECT_GT(share_max, 0.9);
}

TEST(ImagePlan, RandomBoxFallsBackToTheCentre) {
  EXPECT_EQ(Plan({RandomResizedCrop{8, 8}}, 30, 1001)->source, (Box{{0, 30}, {480, 40}}));
  EXPECT_EQ(Plan({RandomResizedCrop{8, 8}}, 1001, 30)->source, (Box{{480, 40}, {0, 30}}));
  EXPECT_EQ(Plan({RandomResizedCrop{8, 8, 2, 3}}, 30, 31)->source, (Box{{0, 30}, {0, 31}}));
  EXPECT_EQ(Plan({RandomResizedCrop{8, 8, 1, 1, 1e300, 1e300}}, 5, 5)->source,
            (Box{{2, 1}, {0, 5}}));
}

TEST(ImagePlan, FlipsAsOftenAsAsked) {
  int flips = 0;
  for (int key = 0; key < 2000; ++key) {
    flips += Plan({RandomFlip{0.25}}, 2, 2, key)->passes[0].OnlyCopies() ? 0 : 1;
  }
  EXPECT_NEAR(flips, 500, 60);
}

}  // namespace
}  // namespace headrace
