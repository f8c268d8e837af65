#include "headrace/media/image_program.h"

#include <algorithm>
#include <new>
#include <utility>

#include "headrace/media/image_decoder.h"
#include "headrace/media/image_normalize.h"
#include "headrace/media/image_orientation.h"
#include "headrace/media/image_pass.h"
#include "headrace/media/image_plan.h"
#include "headrace/media/image_view.h"

namespace headrace {
namespace {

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

// Whether `ops` begin with crops and flips, and then a resize that blends pixels.
bool BeginWithResize(std::span<const ImageOp> ops) {
  const auto blends = [](Interpolation kind) { return kind != Interpolation::kNearest; };
  for (const ImageOp& op : ops) {
    if (const auto* resize = std::get_if<Resize>(&op)) return blends(resize->interpolation);
    if (const auto* crop = std::get_if<RandomResizedCrop>(&op)) {
      return std::ranges::any_of(crop->interpolations, blends);
    }
    const auto* crop = std::get_if<RandomCrop>(&op);
    const bool pads = crop != nullptr && std::max({crop->pad.left, crop->pad.top, crop->pad.right,
                                                   crop->pad.bottom}) > 0;
    if (pads || std::holds_alternative<PadImage>(op) || std::holds_alternative<PixelOpPtr>(op))
      break;
  }
  return false;
}

Status CheckProgram(const ImageProgram& program, size_t keys) {
  if (keys < program.ops.size()) {
    return InvalidArgument(program.ops.size(), " image operations were given ", keys, " keys");
  }
  if (!program.decode || !program.decode->reduce || BeginWithResize(program.ops)) return {};
  return InvalidArgument(
      "reduce=True needs a bilinear or bicubic resize or random_resized_crop right after "
      "decode_image, on the same field and without into=; only crops and flips of that field may "
      "come between. Move other stages, such as decode_mask, map or cache, before decode_image or "
      "after the resize");
}

// One run of a program. The image is in the input or in `scratch_[0]`.
class ProgramRun {
 public:
  ProgramRun(const ImageProgram& program, std::span<const uint64_t> keys, ScratchPair& scratch)
      : program_(program), keys_(keys), scratch_(scratch) {}

  StatusOr<ImageReport> Run(const ImageInput& input, const ImageDestination& destination) {
    HR_RETURN_IF_ERROR(program_.decode ? StartFromFile(input.bytes) : StartFromPixels(input));
    while (next_op_ < program_.ops.size()) HR_RETURN_IF_ERROR(RunPixelOps());
    HR_RETURN_IF_ERROR(program_.normalize ? WriteNormalized(*program_.normalize, destination)
                                          : WritePixels(destination));
    return std::move(report_);
  }

 private:
  // Plans the operations up to the next PixelOp, for an image of `size`.
  Status PlanGeometry(const ImageSize& size, const std::optional<Point>& block_corner = {}) {
    const auto rest = std::span(program_.ops).subspan(next_op_);
    const auto end = std::ranges::find_if(
        rest, [](const ImageOp& op) { return std::holds_alternative<PixelOpPtr>(op); });
    HR_ASSIGN_OR_RETURN(
        plan_, PlanImageOps({rest.begin(), end}, keys_.subspan(next_op_), size, block_corner));
    next_op_ += end - rest.begin();
    report_.steps.insert(report_.steps.end(), plan_.steps.begin(), plan_.steps.end());
    return {};
  }

  Status StartFromFile(std::string_view bytes) {
    const DecodeImage& decode = *program_.decode;
    const auto failed = [](const Status& status) { return WithContext(status, "decode_image"); };
    const auto decoder = NewDecoderFor(bytes, decode.pixels_max);
    if (!decoder.ok()) return failed(decoder.status());
    const auto size = (*decoder)->ReadHeader(bytes, decode.channels);
    if (!size.ok()) return failed(size.status());
    if (Status fits = CheckDecodedSize(*size, decode.pixels_max); !fits.ok()) return failed(fits);
    const Orientation orientation((*decoder)->FindOrientation(bytes, decode.exif_orientation));
    report_.input = orientation.UprightSize(*size);
    const bool may_reduce = decode.reduce && (*decoder)->CanReduce();
    HR_RETURN_IF_ERROR(PlanGeometry(
        report_.input, may_reduce ? std::optional(orientation.StoredCorner(*size)) : std::nullopt));
    if (decode.strict) (*decoder)->SeekAllDamage();
    Box box = orientation.StoredBox(plan_.source, *size);
    if (const int factor = plan_.reduction; factor > 1) {
      (*decoder)->Reduce(factor);
      for (Interval* side : {&box.rows, &box.columns}) {
        *side = {side->begin / factor, side->length / factor};
      }
    }
    const auto pixels = (*decoder)->ReadPixels(box, scratch_[0]);
    if (!pixels.ok()) return failed(pixels.status());
    report_.damage = (*decoder)->damage();
    if (decode.strict && !report_.damage.empty()) return failed(DataError(report_.damage));
    image_ = *pixels;
    if (orientation.IsUpright()) return {};
    image_ = orientation.TurnUpright(*pixels, scratch_[1]);
    std::swap(scratch_[0], scratch_[1]);
    return {};
  }

  Status StartFromPixels(const ImageInput& input) {
    HR_RETURN_IF_ERROR(CheckPixels(input));
    report_.input = input.size;
    HR_RETURN_IF_ERROR(PlanGeometry(input.size));
    const auto* pixels = reinterpret_cast<const uint8_t*>(input.bytes.data());
    image_ = ImageView::Packed(pixels, input.size).Crop(plan_.source);
    return {};
  }

  uint8_t* RunIntoScratch(const ImagePass& pass) {
    uint8_t* result = scratch_[1].Reserve(PackedBytes(pass.ResultSize()));
    RunImagePass(pass, image_, result);
    std::swap(scratch_[0], scratch_[1]);
    image_ = ImageView::Packed(result, pass.ResultSize());
    return result;
  }

  // Runs the plan but for its last pass, which it returns.
  const ImagePass& RunEarlierPasses() {
    for (const ImagePass& pass : std::span(plan_.passes).first(plan_.passes.size() - 1)) {
      if (!pass.OnlyCopies()) RunIntoScratch(pass);
    }
    return plan_.passes.back();
  }

  // Runs the plan and the PixelOps that follow it, and makes the next plan.
  Status RunPixelOps() {
    uint8_t* pixels = RunIntoScratch(RunEarlierPasses());
    MutableImage image(pixels, image_.size, scratch_, report_.steps);
    for (; next_op_ < program_.ops.size(); ++next_op_) {
      const auto* op = std::get_if<PixelOpPtr>(&program_.ops[next_op_]);
      if (op == nullptr) break;
      Random random(keys_[next_op_]);
      if (Status status = (*op)->Apply(image, random); !status.ok()) {
        return WithContext(status, (*op)->name());
      }
    }
    HR_RETURN_IF_ERROR(PlanGeometry(image.size()));
    image_ = image.view().Crop(plan_.source);
    return {};
  }

  Status WritePixels(const ImageDestination& destination) {
    const ImagePass& last = RunEarlierPasses();
    HR_ASSIGN_OR_RETURN(char* result, destination(last.ResultSize()));
    RunImagePass(last, image_, reinterpret_cast<uint8_t*>(result));
    return {};
  }

  Status WriteNormalized(const Normalize& normalize, const ImageDestination& destination) {
    const size_t values = std::max(normalize.mean.size(), normalize.deviation.size());
    if (values != 1 && std::cmp_not_equal(values, image_.size.channels)) {
      return DataError("normalize: ", values, " values do not fit an image whose channel count is ",
                       image_.size.channels);
    }
    if (const ImagePass& last = RunEarlierPasses(); !last.OnlyCopies()) RunIntoScratch(last);
    HR_ASSIGN_OR_RETURN(char* result, destination(image_.size));
    NormalizeImage(image_, normalize, reinterpret_cast<float*>(result));
    return {};
  }

  const ImageProgram& program_;
  std::span<const uint64_t> keys_;
  ScratchPair& scratch_;
  size_t next_op_ = 0;  // The first that has neither run nor been planned.
  ImagePlan plan_;      // Not run yet.
  ImageView image_;     // What the plan's next pass reads.
  ImageReport report_;
};

}  // namespace

bool SetsSize(const ImageOp& op) {
  if (const auto* resize = std::get_if<Resize>(&op)) return resize->width != 0;
  return std::holds_alternative<CenterCrop>(op) || std::holds_alternative<RandomCrop>(op) ||
         std::holds_alternative<RandomResizedCrop>(op);
}

StatusOr<ImageReport> RunImageProgram(const ImageProgram& program, const ImageInput& input,
                                      std::span<const uint64_t> keys,
                                      const ImageDestination& destination) {
  HR_RETURN_IF_ERROR(CheckProgram(program, keys.size()));
  thread_local ScratchPair kept;
  // Taken out while in use, so an exception frees it and `destination` may run another program.
  ScratchPair scratch = std::move(kept);
  try {
    StatusOr<ImageReport> report = ProgramRun(program, keys, scratch).Run(input, destination);
    for (Scratch& buffer : scratch) buffer.ReleaseIfOver(kScratchKeptBytesMax);
    kept = std::move(scratch);
    return report;
  } catch (const std::bad_alloc&) {
    return Error(StatusCode::kResourceExhausted, "out of memory for an image");
  }
}

}  // namespace headrace
