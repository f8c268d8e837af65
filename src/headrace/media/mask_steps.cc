#include "headrace/media/mask_steps.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "headrace/media/image_filter.h"

namespace headrace {
namespace {

// For each pixel along a line, the number of the source's pixel that it takes.
using MaskPicks = std::vector<int64_t>;
constexpr int64_t kPickFill = -1;

// A `kBytes` of zero stands for the size of `fill`.
template <size_t kBytes>
void PickMaskPixels(const char* source, std::span<const int64_t> picks, std::string_view fill,
                    char* result) {
  const size_t bytes = kBytes > 0 ? kBytes : fill.size();
  for (const int64_t pick : picks) {
    std::memcpy(result, pick == kPickFill ? fill.data() : source + pick * bytes, bytes);
    result += bytes;
  }
}

// One sweep over all planes of a mask.
class MaskPass {
 public:
  MaskPass(const char* source, size_t planes, std::string_view fill, const ImageSize& from,
           const ImageSize& to, char* result)
      : source_(source), planes_(planes), fill_(fill), from_(from), to_(to), result_(result) {}

  void PickRowsAndColumns(const MaskPicks& rows, const MaskPicks& columns) const {
    const auto is_gap = [](int64_t left, int64_t right) { return right != left + 1; };
    const bool is_run =
        columns[0] != kPickFill && std::ranges::adjacent_find(columns, is_gap) == columns.end();
    const MaskPicks fills(columns.size(), kPickFill);
    const size_t row_bytes = to_.width * fill_.size();
    for (size_t plane = 0; plane < planes_; ++plane) {
      for (int y = 0; y < to_.height; ++y) {
        char* result = ResultRow(plane, y);
        if (y > 0 && rows[y] == rows[y - 1]) {
          std::memcpy(result, result - row_bytes, row_bytes);
        } else if (rows[y] == kPickFill) {
          Pick(source_, fills, result);
        } else if (is_run) {
          std::memcpy(result, SourceRow(plane, rows[y]) + columns[0] * fill_.size(), row_bytes);
        } else {
          Pick(SourceRow(plane, rows[y]), columns, result);
        }
      }
    }
  }

  void Warp(const Affine& warp) const {
    MaskPicks picks(to_.width);
    for (int row = 0; row < to_.height; ++row) {
      const double first_x = warp.xx * 0.5 + warp.xy * (row + 0.5) + warp.x0;
      const double first_y = warp.yx * 0.5 + warp.yy * (row + 0.5) + warp.y0;
      for (int column = 0; column < to_.width; ++column) {
        const double x = first_x + warp.xx * column;
        const double y = first_y + warp.yx * column;
        const bool is_inside = x >= 0 && x < from_.width && y >= 0 && y < from_.height;
        picks[column] =
            is_inside ? static_cast<int64_t>(y) * from_.width + static_cast<int64_t>(x) : kPickFill;
      }
      for (size_t plane = 0; plane < planes_; ++plane) {
        Pick(SourceRow(plane, 0), picks, ResultRow(plane, row));
      }
    }
  }

 private:
  const char* SourceRow(size_t plane, int64_t y) const {
    return source_ + (plane * from_.height + y) * from_.width * fill_.size();
  }
  char* ResultRow(size_t plane, int y) const {
    return result_ + (plane * to_.height + y) * to_.width * fill_.size();
  }

  void Pick(const char* source, const MaskPicks& picks, char* result) const {
    constexpr std::array kLoops = {PickMaskPixels<0>, PickMaskPixels<1>, PickMaskPixels<2>,
                                   PickMaskPixels<3>, PickMaskPixels<4>, PickMaskPixels<0>,
                                   PickMaskPixels<0>, PickMaskPixels<0>, PickMaskPixels<8>};
    kLoops[fill_.size() < kLoops.size() ? fill_.size() : 0](source, picks, fill_, result);
  }

  const char* source_;
  size_t planes_;
  std::string_view fill_;
  ImageSize from_;
  ImageSize to_;
  char* result_;
};

// The picks along one axis, after `steps`, none of which is a warp.
MaskPicks PicksAlong(bool is_vertical, std::span<const ImageStep> steps) {
  using Kind = ImageStep::Kind;
  const auto length = [&](const ImageSize& size) { return is_vertical ? size.height : size.width; };
  MaskPicks picks(length(steps.front().from));
  std::iota(picks.begin(), picks.end(), 0);
  for (const ImageStep& step : steps) {
    const int from = length(step.from);
    const int to = length(step.to);
    const int begin = (is_vertical ? step.box.rows : step.box.columns).begin;
    MaskPicks next(to);
    if (step.kind == Kind::kCrop) {
      std::copy_n(picks.begin() + begin, to, next.begin());
    } else if (step.kind == Kind::kResize) {
      std::ranges::transform(NearestPixels(from, to, {0, to}), next.begin(),
                             [&](int pixel) { return picks[pixel]; });
    } else if (step.kind == Kind::kPad) {
      for (int i = 0; i < to; ++i) {
        const bool fills = step.pad_mode == PadMode::kConstant && (i < begin || i >= begin + from);
        next[i] = fills ? kPickFill : picks[PaddedIndex(i - begin, from, step.pad_mode)];
      }
    } else {
      next = picks;
      if ((step.kind == Kind::kFlipRows) == is_vertical) std::ranges::reverse(next);
    }
    picks = std::move(next);
  }
  return picks;
}

}  // namespace

StatusOr<Buffer> MoveMaskPlanes(const Buffer& values, size_t planes, std::string_view fill,
                                std::span<const ImageStep> steps, Allocator& allocator) {
  Buffer mask = values;
  while (!steps.empty()) {
    // A warp is a pass of its own. All steps up to the next one treat rows and columns apart.
    const size_t plain =
        std::ranges::find(steps, ImageStep::Kind::kWarp, &ImageStep::kind) - steps.begin();
    const std::span<const ImageStep> now = steps.first(std::max<size_t>(plain, 1));
    steps = steps.subspan(now.size());
    const ImageSize& to = now.back().to;
    const size_t pixels = static_cast<size_t>(to.height) * to.width;
    if (planes * fill.size() > kMaskBytesMax / pixels) {
      return DataError("it would have more than ", kMaskBytesMax, " bytes, at ", to.height, " by ",
                       to.width, " pixels");
    }
    HR_ASSIGN_OR_RETURN(
        Buffer result,
        (steps.empty() ? allocator : HeapAllocator()).Allocate(planes * pixels * fill.size()));
    const MaskPass pass(mask.data(), planes, fill, now.front().from, to, result.data());
    if (plain == 0) {
      pass.Warp(now.front().warp);
    } else {
      pass.PickRowsAndColumns(PicksAlong(true, now), PicksAlong(false, now));
    }
    mask = std::move(result);
  }
  return mask;
}

}  // namespace headrace
