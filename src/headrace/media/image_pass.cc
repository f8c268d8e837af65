#include "headrace/media/image_pass.h"

#include <algorithm>
#include <cstring>

#include "headrace/media/image_filter.h"

namespace headrace {
namespace {

template <int kChannels>
void MirrorPixels(const uint8_t* source, int width, uint8_t* result) {
  for (int x = width - 1; x >= 0; --x, result += kChannels) {
    std::memcpy(result, source + x * kChannels, kChannels);
  }
}

void CopyRows(const ImageView& source, bool mirror, uint8_t* result, size_t stride_bytes) {
  constexpr decltype(&MirrorPixels<1>) kMirror[] = {MirrorPixels<1>, MirrorPixels<2>,
                                                    MirrorPixels<3>, MirrorPixels<4>};
  for (int y = 0; y < source.size.height; ++y, result += stride_bytes) {
    if (mirror) {
      kMirror[source.size.channels - 1](source.Row(y), source.size.width, result);
    } else {
      std::memcpy(result, source.Row(y), RowBytes(source.size));
    }
  }
}

// The pixels that are both in the image and in the window, counted from the start of each.
struct Overlap {
  Overlap(int from, int to, Interval window) {
    const int border = (to - from) / 2;
    const int begin = std::max(border, window.begin);
    const int length = std::min(border + from, window.end()) - begin;
    in_image = {begin - border, length};
    in_window = {begin - window.begin, length};
  }

  Interval in_image;
  Interval in_window;
};

void RunPad(const ImagePass& pass, const ImageView& source, uint8_t* result) {
  const ImageSize size = pass.ResultSize();
  if (pass.from != pass.to) std::memset(result, 0, PackedBytes(size));
  const Overlap rows(pass.from.height, pass.to.height, pass.window.rows);
  Overlap columns(pass.from.width, pass.to.width, pass.window.columns);
  if (rows.in_image.length <= 0 || columns.in_image.length <= 0) return;
  if (pass.mirror_source) columns.in_image = columns.in_image.Mirrored(pass.from.width);
  if (pass.mirror_result) columns.in_window = columns.in_window.Mirrored(size.width);
  result += rows.in_window.begin * RowBytes(size) + columns.in_window.begin * size.channels;
  CopyRows(source.Crop({rows.in_image, columns.in_image}), pass.mirror_source != pass.mirror_result,
           result, RowBytes(size));
}

}  // namespace

void RunImagePass(const ImagePass& pass, const ImageView& source, uint8_t* result) {
  if (pass.kind == ImagePass::Kind::kPad) return RunPad(pass, source, result);
  const Filter rows = MakeFilter(pass.from.height, pass.to.height, pass.window.rows);
  Filter columns = MakeFilter(pass.from.width, pass.to.width, pass.window.columns);
  if (pass.mirror_source) columns.MirrorSource(source.size.width);
  if (pass.mirror_result) columns.MirrorResult();
  Resample(source, rows, columns, result);
}

}  // namespace headrace
