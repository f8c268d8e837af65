#include "headrace/stages/image/fusion.h"

#include <map>

#include "headrace/media/image_view.h"
#include "headrace/stages/field_values.h"
#include "headrace/stages/image/annotation_settings.h"
#include "headrace/stages/image/annotations.h"

namespace headrace {
namespace {

// Written only before main() begins.
auto& ImageStageKinds() {
  static auto& kinds = *new std::map<v1::ImageStage::OpCase, ImageStageKind>;
  return kinds;
}

// An image or a clip that is being made.
struct MadeImage {
  ImageLayout layout;
  Buffer data;
  ImageReport report;  // Of a clip, that of any frame.
};

class FusedImageOp final : public FieldOp {
 public:
  explicit FusedImageOp(const v1::ImageStage& first)
      : result_field_(FieldOf(first.into()) ? FieldOf(first.into()) : FieldOf(first)) {
    if (first.has_annotations()) annotations_ = first.annotations();
    Append(first);
    has_program_ = phase_ != ImagePhase::kArray;
  }

  bool Fuse(const PlannedStage& next) override {
    const v1::ImageStage& stage = next.stage.image();
    const auto kind = ImageStageKinds().find(stage.op_case());
    if (kind == ImageStageKinds().end()) return false;
    if (FieldOf(stage) != result_field_ || FieldOf(stage.into())) return false;
    const ImagePhase phase = kind->second.phase;
    const bool repeats = phase == ImagePhase::kPixels || phase == ImagePhase::kArray;
    if (phase < phase_ || (phase == phase_ && !repeats)) return false;
    if (!FuseAnnotations(annotations_, stage, phase_ == ImagePhase::kDecode)) return false;
    Append(stage);
    return true;
  }

  bool GivesOneSize() const override { return std::ranges::any_of(stages_.program.ops, SetsSize); }

  StatusOr<FieldResult> Apply(const Element& value, const FieldCall& call) const override {
    HR_ASSIGN_OR_RETURN(MadeImage image,
                        has_program_ ? RunProgram(value, call) : Copy(value, call));
    const std::span<const uint64_t> keys = call.keys.last(stages_.array_ops.size());
    for (int64_t frame = 0; frame < image.layout.frames; ++frame) {
      const ImageArray array{image.data.data() + frame * image.layout.FrameBytes(), image.layout};
      for (size_t i = 0; i < keys.size(); ++i) {
        Random random(keys[i]);
        HR_RETURN_IF_ERROR(stages_.array_ops[i]->Apply(array, random));
      }
    }
    FieldResult result{
        Element(Tensor(image.layout.dtype, image.layout.shape(), std::move(image.data))),
        std::move(image.report.damage)};
    if (annotations_) {
      HR_ASSIGN_OR_RETURN(result.others,
                          MoveAnnotations(*annotations_, image.layout, image.report, call));
    }
    return result;
  }

 private:
  void Append(const v1::ImageStage& stage) {
    const ImageStageKind& kind = ImageStageKinds().at(stage.op_case());
    kind.append.get()(stage, stages_);
    phase_ = kind.phase;
    if (for_pixels_ || stage.decode().takes_pixels()) {
      for_pixels_ = stages_.program;
      for_pixels_->decode.reset();
    }
  }

  static StatusOr<MadeImage> Copy(const Element& value, const FieldCall& call) {
    MadeImage image;
    HR_ASSIGN_OR_RETURN(image.layout, LayoutOfArray(value, call.sample.is_batch));
    const Buffer& values = value.As<Tensor>()->data();
    HR_ASSIGN_OR_RETURN(image.data, call.allocator.Allocate(values.size()));
    CopyBytes(values.view(), image.data.data());
    return image;
  }

  StatusOr<MadeImage> RunProgram(const Element& value, const FieldCall& call) const {
    const ImageProgram& program =
        for_pixels_ && value.As<Tensor>() ? *for_pixels_ : stages_.program;
    const std::span<const uint64_t> keys = call.keys.subspan(stages_.program.decode ? 1 : 0);
    MadeImage image;
    std::string_view bytes;
    if (!program.decode) {
      HR_ASSIGN_OR_RETURN(image.layout, LayoutOfPixels(value, call.sample.is_batch));
      bytes = value.As<Tensor>()->data().view();
    } else if (const std::optional<std::string_view> file = FileBytesOf(value)) {
      bytes = *file;
    } else {
      return NotAnImageFile(value, call.sample.is_batch);
    }
    ImageLayout& layout = image.layout;
    const ImageSize input_size = layout.size;
    if (program.normalize) {
      layout.dtype = program.normalize->dtype;
      layout.channels_first = program.normalize->channels_first;
    }
    const size_t frame_bytes = bytes.size() / layout.frames;
    for (int64_t frame = 0; frame < layout.frames; ++frame) {
      const auto destination = [&](const ImageSize& size) -> StatusOr<char*> {
        if (frame == 0) {  // With the same keys, the others get the same size.
          layout.size = size;
          HR_ASSIGN_OR_RETURN(image.data,
                              call.allocator.Allocate(layout.frames * layout.FrameBytes()));
        }
        return image.data.data() + frame * layout.FrameBytes();
      };
      const ImageInput input{bytes.substr(frame * frame_bytes, frame_bytes), input_size};
      HR_ASSIGN_OR_RETURN(image.report, RunImageProgram(program, input, keys, destination));
    }
    return image;
  }

  std::optional<Key> result_field_;
  FusedStages stages_;
  std::optional<ImageProgram> for_pixels_;  // If its decoding also takes what is decoded already.
  std::optional<v1::Annotations> annotations_;
  ImagePhase phase_ = ImagePhase::kDecode;  // Of the last stage.
  bool has_program_ = false;
};

Status CheckImageStage(const v1::Stage& stage) {
  HR_RETURN_IF_ERROR(ImageStageKinds().at(stage.image().op_case()).check.get()(stage));
  return CheckAnnotations(stage.image());
}

StatusOr<std::unique_ptr<Transform>> MakeFusedImageOp(StageSetup& setup) {
  const v1::ImageStage& stage = setup.stage.image();
  return ApplyToField(std::make_unique<FusedImageOp>(stage), FieldOf(stage), FieldOf(stage.into()),
                      setup);
}

}  // namespace

bool RegisterImageStage(v1::ImageStage::OpCase op_case, const ImageStageKind& kind) {
  ImageStageKinds().emplace(op_case, kind);
  StageKind stage = OneToOneKind(kind.name, CheckImageStage, MakeFusedImageOp);
  stage.name_in_states = kind.name_in_states;
  return RegisterStage(v1::Stage::kImage, stage, op_case);
}

Status CheckImageSize(int64_t height, int64_t width) {
  HR_RETURN_IF_ERROR(CheckRange("size", height, 1, kOutputSideMax));
  HR_RETURN_IF_ERROR(CheckRange("size", width, 1, kOutputSideMax));
  if (height * width <= kOutputPixelsMax) return {};
  return InvalidArgument("a size of ", height, " by ", width, " is more than ", kOutputPixelsMax,
                         " pixels");
}

Status CheckBounds(const char* argument, const v1::ImageStage::Range& range, double low,
                   double high) {
  if (low <= range.low() && range.low() <= range.high() && range.high() <= high) return {};
  return InvalidArgument(argument, " must give a range with ", low, " <= low <= high <= ", high,
                         ", not (", range.low(), ", ", range.high(), ")");
}

}  // namespace headrace
