#include "headrace/media/image_program.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <new>
#include <utility>

#include "headrace/media/image_decoder.h"
#include "headrace/media/image_filter.h"
#include "headrace/media/image_normalize.h"
#include "headrace/media/image_orientation.h"
#include "headrace/media/image_plan.h"
#include "headrace/media/image_view.h"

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

// `source` holds exactly the pixels that `pass` reads. Writes pass.ResultSize(), packed.
void RunImagePass(const ImagePass& pass, const ImageView& source, uint8_t* result) {
  if (pass.kind == ImagePass::Kind::kPad) return RunPad(pass, source, result);
  const Filter rows = MakeFilter(pass.from.height, pass.to.height, pass.window.rows);
  Filter columns = MakeFilter(pass.from.width, pass.to.width, pass.window.columns);
  if (pass.mirror_source) columns.MirrorSource(source.size.width);
  if (pass.mirror_result) columns.MirrorResult();
  Resample(source, rows, columns, result);
}

// A pass reads one buffer and writes the other. A decoded image starts in the first.
using ScratchPair = std::array<Scratch, 2>;

Status CheckDecodedSize(const ImageSize& size, int64_t pixels_max) {
  if (int64_t{size.height} * size.width <= pixels_max &&
      std::max(size.height, size.width) <= kInputSideMax) {
    return {};
  }
  return DataError("an image ", size.height, " high and ", size.width,
                   " wide is too large; the limits are max_pixels=", pixels_max, " and ",
                   kInputSideMax, " pixels a side");
}

Status CheckPixels(const ImageInput& input) {
  const auto [height, width, channels] = input.size;
  if (std::min(height, width) < 1 || std::max(height, width) > kInputSideMax || channels < 1 ||
      channels > 4) {
    return DataError("an image needs sides of 1 to ", kInputSideMax,
                     " and 1 to 4 channels, not the shape [", height, ", ", width, ", ", channels,
                     "]");
  }
  if (input.bytes.size() != PackedBytes(input.size)) {
    return DataError(input.bytes.size(), " bytes do not make an image of shape [", height, ", ",
                     width, ", ", channels, "]");
  }
  return {};
}

// A plan and the pixels that its first pass reads.
struct Work {
  ImagePlan plan;
  ImageView source;
  std::string damage;
};

StatusOr<Work> PrepareFile(const ImageProgram& program, std::string_view bytes,
                           std::span<const uint64_t> keys, ScratchPair& scratch) {
  const auto failed = [](const Status& status) { return WithContext(status, "decode_image"); };
  const auto decoder = NewDecoderFor(bytes, program.decode->pixels_max);
  if (!decoder.ok()) return failed(decoder.status());
  const auto size = (*decoder)->ReadHeader(bytes, program.decode->channels);
  if (!size.ok()) return failed(size.status());
  if (Status fits = CheckDecodedSize(*size, program.decode->pixels_max); !fits.ok()) {
    return failed(fits);
  }
  const Orientation orientation(
      (*decoder)->FindOrientation(bytes, program.decode->exif_orientation));
  HR_ASSIGN_OR_RETURN(ImagePlan plan,
                      PlanImageOps(program.ops, keys, orientation.UprightSize(*size)));
  if (program.decode->strict) (*decoder)->SeekAllDamage();
  const auto pixels = (*decoder)->ReadPixels(orientation.StoredBox(plan.source, *size), scratch[0]);
  if (!pixels.ok()) return failed(pixels.status());
  std::string damage = (*decoder)->damage();
  if (program.decode->strict && !damage.empty()) return failed(DataError(damage));
  if (orientation.IsUpright()) return Work{std::move(plan), *pixels, std::move(damage)};
  const ImageView upright = orientation.TurnUpright(*pixels, scratch[1]);
  std::swap(scratch[0], scratch[1]);
  return Work{std::move(plan), upright, std::move(damage)};
}

StatusOr<Work> PreparePixels(const ImageProgram& program, const ImageInput& input,
                             std::span<const uint64_t> keys) {
  HR_RETURN_IF_ERROR(CheckPixels(input));
  HR_ASSIGN_OR_RETURN(ImagePlan plan, PlanImageOps(program.ops, keys, input.size));
  const auto* pixels = reinterpret_cast<const uint8_t*>(input.bytes.data());
  const ImageView source = ImageView::Packed(pixels, input.size).Crop(plan.source);
  return Work{std::move(plan), source};
}

ImageView RunIntoScratch(std::span<const ImagePass> passes, ImageView image, ScratchPair& scratch) {
  size_t holder = 0;
  for (const ImagePass& pass : passes) {
    if (pass.OnlyCopies()) continue;
    holder = 1 - holder;
    uint8_t* result = scratch[holder].Reserve(PackedBytes(pass.ResultSize()));
    RunImagePass(pass, image, result);
    image = ImageView::Packed(result, pass.ResultSize());
  }
  return image;
}

Status Run(const ImageProgram& program, const ImageInput& input, std::span<const uint64_t> keys,
           const ImageDestination& destination, ScratchPair& scratch, std::string* damage) {
  HR_ASSIGN_OR_RETURN(const Work work, program.decode
                                           ? PrepareFile(program, input.bytes, keys, scratch)
                                           : PreparePixels(program, input, keys));
  if (damage != nullptr) *damage = work.damage;
  const std::span passes = work.plan.passes;
  if (!program.normalize) {
    const ImageView image = RunIntoScratch(passes.first(passes.size() - 1), work.source, scratch);
    HR_ASSIGN_OR_RETURN(char* result, destination(passes.back().ResultSize()));
    RunImagePass(passes.back(), image, reinterpret_cast<uint8_t*>(result));
    return {};
  }

  const Normalize& normalize = *program.normalize;
  const size_t values = std::max(normalize.mean.size(), normalize.deviation.size());
  if (values != 1 && std::cmp_not_equal(values, work.source.size.channels)) {
    return DataError("normalize: ", values, " values do not fit an image whose channel count is ",
                     work.source.size.channels);
  }
  const ImageView image = RunIntoScratch(passes, work.source, scratch);
  HR_ASSIGN_OR_RETURN(char* result, destination(image.size));
  NormalizeImage(image, normalize, reinterpret_cast<float*>(result));
  return {};
}

}  // namespace

Status RunImageProgram(const ImageProgram& program, const ImageInput& input,
                       std::span<const uint64_t> keys, const ImageDestination& destination,
                       std::string* damage) {
  if (keys.size() < program.ops.size()) {
    return InvalidArgument(program.ops.size(), " image operations were given ", keys.size(),
                           " keys");
  }
  thread_local ScratchPair kept;
  // Taken out while in use, so an exception frees it and `destination` may run another program.
  ScratchPair scratch = std::move(kept);
  try {
    Status status = Run(program, input, keys, destination, scratch, damage);
    for (Scratch& buffer : scratch) buffer.ReleaseIfOver(kScratchKeptBytesMax);
    kept = std::move(scratch);
    return status;
  } catch (const std::bad_alloc&) {
    return Error(StatusCode::kResourceExhausted, "out of memory for an image");
  }
}

}  // namespace headrace
