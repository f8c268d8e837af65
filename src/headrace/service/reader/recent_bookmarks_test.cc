#include "headrace/service/reader/recent_bookmarks.h"

#include <gtest/gtest.h>

#include <set>

namespace headrace::service {
namespace {

v1::Bookmark BookmarkOfStep(uint64_t epoch, uint64_t step) {
  v1::Bookmark bookmark;
  bookmark.set_epoch(epoch);
  bookmark.set_step(step);
  return bookmark;
}

TEST(RecentBookmarks, TheWayToAStepIsOfTheOrderOfItsAge) {
  constexpr uint64_t kLatest = 5000;
  RecentBookmarks recent;
  for (uint64_t step = 1; step <= kLatest; ++step) recent.Add(BookmarkOfStep(0, step));
  std::set<uint64_t> kept;
  for (uint64_t step = 1; step <= kLatest; ++step) {
    const uint64_t found = recent.Before(0, step).value().step();
    ASSERT_LE(found, step);
    ASSERT_LE(step - found, 4 * (kLatest - step));
    kept.insert(found);
  }
  EXPECT_EQ(kept.size(), RecentBookmarks::kKeptMax);
}

TEST(RecentBookmarks, AreOfOneEpoch) {
  RecentBookmarks recent;
  recent.Add(BookmarkOfStep(0, 2));
  EXPECT_FALSE(recent.Before(1, 9));
  recent.Add(BookmarkOfStep(1, 5));
  EXPECT_FALSE(recent.Before(0, 9));
  EXPECT_FALSE(recent.Before(1, 4));
}

}  // namespace
}  // namespace headrace::service
