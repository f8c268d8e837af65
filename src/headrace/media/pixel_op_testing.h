// Runs the kernels that work on a MutableImage, for their tests.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include <gtest/gtest.h>

#include "headrace/media/image_testing.h"
#include "headrace/media/pixel_op.h"

namespace headrace {

// Also checks that all SIMD targets agree. `steps`, if given, gets those that `change` adds.
inline TestImage Changed(const TestImage& source, const std::function<void(MutableImage&)>& change,
                         std::vector<ImageStep>* steps = nullptr) {
  std::optional<TestImage> first;
  ForEachSimdTarget([&] {
    ScratchPair scratch;
    std::vector<ImageStep> added;
    MutableImage image(scratch[0].Reserve(source.bytes.size()), source.size, scratch, added);
    std::ranges::copy(source.bytes, image.pixels().begin());
    change(image);
    const TestImage result{image.size(), {image.pixels().begin(), image.pixels().end()}};
    if (!first) first = result;
    EXPECT_EQ(result, *first);
    if (steps != nullptr) *steps = std::move(added);
  });
  return first.value_or(source);
}

}  // namespace headrace
