#include "headrace/media/image_pass.h"

#include <algorithm>
#include <cstring>

#include "headrace/media/image_filter.h"

namespace headrace {
namespace {

// One axis of a pass that pads. Its indices count the pixels as they are stored.
class PaddedAxis {
 public:
  static constexpr int kFill = -1;

  // The image lies at `place` of the padded axis.
  PaddedAxis(Interval place, PadMode mode, Interval source, bool mirror_source, Interval window,
             bool mirror_result)
      : place_(place),
        mode_(mode),
        source_(source),
        window_(window),
        mirror_source_(mirror_source),
        mirror_result_(mirror_result) {}

  // The source pixel that result pixel `index` shows, or kFill.
  int SourceOf(int index) const {
    const int at =
        (mirror_result_ ? window_.end() - 1 - index : window_.begin + index) - place_.begin;
    if (mode_ == PadMode::kConstant && (at < 0 || at >= place_.length)) return kFill;
    const int shown = PaddedIndex(at, place_.length, mode_);
    return mirror_source_ ? source_.end() - 1 - shown : shown - source_.begin;
  }

  // The result pixels that show the image itself.
  Interval Inside() const {
    const int begin = std::clamp(place_.begin - window_.begin, 0, window_.length);
    const Interval inside{begin,
                          std::clamp(place_.end() - window_.begin, 0, window_.length) - begin};
    return mirror_result_ ? inside.Mirrored(window_.length) : inside;
  }

  bool RunsBackward() const { return mirror_source_ != mirror_result_; }

 private:
  Interval place_;
  PadMode mode_;
  Interval source_;
  Interval window_;
  bool mirror_source_;
  bool mirror_result_;
};

template <int kChannels>
void RunPad(const ImagePass& pass, const ImageView& source, uint8_t* result) {
  const auto& pad = std::get<ImagePass::Padding>(pass.work);
  const PaddedAxis rows({pad.corner.row, pass.from.height}, pad.mode, pass.source.rows,
                        pass.mirror_source.rows, pass.window.rows, pass.mirror_result.rows);
  const PaddedAxis columns({pad.corner.column, pass.from.width}, pad.mode, pass.source.columns,
                           pass.mirror_source.columns, pass.window.columns,
                           pass.mirror_result.columns);
  const int width = pass.window.columns.length;
  const Interval inside = columns.Inside();
  for (int y = 0; y < pass.window.rows.length; ++y, result += width * kChannels) {
    const auto put = [result](int x, const uint8_t* pixel) {
      std::memcpy(result + x * kChannels, pixel, kChannels);
    };
    const int source_y = rows.SourceOf(y);
    if (source_y == PaddedAxis::kFill) {
      for (int x = 0; x < width; ++x) put(x, pad.fill.data());
      continue;
    }
    const auto pixel_at = [&, row = source.Row(source_y)](int x) {
      const int source_x = columns.SourceOf(x);
      return source_x == PaddedAxis::kFill ? pad.fill.data() : row + source_x * kChannels;
    };
    for (int x = 0; x < inside.begin; ++x) put(x, pixel_at(x));
    for (int x = inside.end(); x < width; ++x) put(x, pixel_at(x));
    if (inside.length == 0) continue;
    const uint8_t* first = pixel_at(inside.begin);
    if (columns.RunsBackward()) {
      for (int i = 0; i < inside.length; ++i) put(inside.begin + i, first - i * kChannels);
    } else {
      std::memcpy(result + inside.begin * kChannels, first, inside.length * kChannels);
    }
  }
}

void RunResize(const ImagePass& pass, const ImageView& source, uint8_t* result) {
  const auto& resize = std::get<ImagePass::Resizing>(pass.work);
  Filter rows = MakeFilter(resize.rows, pass.window.rows);
  Filter columns = MakeFilter(resize.columns, pass.window.columns);
  if (pass.mirror_source.rows) rows.MirrorSource(source.size.height);
  if (pass.mirror_source.columns) columns.MirrorSource(source.size.width);
  if (pass.mirror_result.rows) rows.MirrorResult();
  if (pass.mirror_result.columns) columns.MirrorResult();
  const bool overshoots = resize.rows.interpolation == Interpolation::kBicubic;
  (overshoots ? ResampleAndClip : Resample)(source, rows, columns, result);
}

}  // namespace

void RunImagePass(const ImagePass& pass, const ImageView& source, uint8_t* result) {
  if (std::holds_alternative<ImagePass::Resizing>(pass.work)) {
    return RunResize(pass, source, result);
  }
  constexpr decltype(&RunPad<1>) kPads[] = {RunPad<1>, RunPad<2>, RunPad<3>, RunPad<4>};
  kPads[source.size.channels - 1](pass, source, result);
}

}  // namespace headrace
