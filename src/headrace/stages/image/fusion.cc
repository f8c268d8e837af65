#include "headrace/stages/image/fusion.h"

#include <climits>
#include <map>

#include "headrace/media/image_view.h"

namespace headrace {
namespace {

auto& Appenders() {
  static auto& appenders = *new std::map<v1::ImageStage::OpCase, AppendToProgram>;
  return appenders;
}

const Blob* BytesOf(const Element& value) {
  const auto* blob = value.As<Blob>();
  return blob && blob->kind == Blob::Kind::kBytes ? blob : nullptr;
}

class FusedImageOp final : public FieldOp {
 public:
  explicit FusedImageOp(const v1::ImageStage& first) : field_(FieldOf(first)) {
    Appenders().at(first.op_case())(first, program_);
  }

  // A program can decode only first, and normalise only last.
  bool Fuse(const PlannedStage& next) override {
    const v1::ImageStage& stage = next.stage.image();
    const auto append = Appenders().find(stage.op_case());
    if (append == Appenders().end() || FieldOf(stage) != field_) return false;
    if (stage.has_decode() || program_.normalize) return false;
    append->second(stage, program_);
    return true;
  }

  bool GivesOneSize() const override {
    return std::ranges::any_of(program_.ops, [](const ImageOp& op) {
      const auto* resize = std::get_if<Resize>(&op);
      return resize ? resize->width != 0 : !std::holds_alternative<RandomFlip>(op);
    });
  }

  StatusOr<FieldResult> Apply(const Element& value, std::span<const uint64_t> keys,
                              Allocator& allocator) const override {
    HR_ASSIGN_OR_RETURN(const ImageInput input, InputOf(value));
    const DType dtype = program_.normalize ? DType::kFloat32 : DType::kUint8;
    Shape shape;
    Buffer data;
    const auto destination = [&](const ImageSize& size) -> StatusOr<char*> {
      shape = {size.height, size.width, size.channels};
      if (program_.normalize && program_.normalize->channels_first) {
        shape = {size.channels, size.height, size.width};
      } else if (!program_.decode && value.As<Tensor>()->shape().size() == 2) {
        shape.pop_back();
      }
      HR_ASSIGN_OR_RETURN(data, allocator.Allocate(*ItemCount(shape) * ItemSize(dtype)));
      return data.data();
    };
    std::string damage;
    HR_RETURN_IF_ERROR(RunImageProgram(program_, input, keys.subspan(program_.decode ? 1 : 0),
                                       destination, &damage));
    return FieldResult{Element(Tensor(dtype, std::move(shape), std::move(data))),
                       std::move(damage)};
  }

 private:
  StatusOr<ImageInput> InputOf(const Element& value) const {
    if (!program_.decode) return PixelsOf(value);
    if (const Blob* file = BytesOf(value)) return ImageInput{file->data.view()};
    return DataError("expected the bytes of an image file, but got ", value.Describe());
  }

  std::optional<Key> field_;
  ImageProgram program_;
};

StatusOr<std::unique_ptr<Transform>> MakeFusedImageOp(StageSetup& setup) {
  const v1::ImageStage& stage = setup.stage.image();
  return ApplyToField(std::make_unique<FusedImageOp>(stage), FieldOf(stage), setup);
}

}  // namespace

bool RegisterFusedImageStage(v1::ImageStage::OpCase op_case, const char* name, CheckStage check,
                             AppendToProgram append, const char* name_in_states) {
  Appenders()[op_case] = append;
  StageKind kind = OneToOneKind(name, check, MakeFusedImageOp);
  kind.name_in_states = name_in_states;
  return RegisterStage(v1::Stage::kImage, kind, op_case);
}

Status CheckImageSize(int64_t height, int64_t width) {
  HR_RETURN_IF_ERROR(CheckRange("size", height, 1, kOutputSideMax));
  HR_RETURN_IF_ERROR(CheckRange("size", width, 1, kOutputSideMax));
  if (height * width <= kOutputPixelsMax) return {};
  return InvalidArgument("a size of ", height, " by ", width, " is more than ", kOutputPixelsMax,
                         " pixels");
}

StatusOr<ImageInput> PixelsOf(const Element& value) {
  if (const auto* tensor = value.As<Tensor>(); tensor && tensor->dtype() == DType::kUint8) {
    Shape shape = tensor->shape();
    if (shape.size() == 2) shape.push_back(1);
    if (shape.size() == 3 && shape[0] <= INT_MAX && shape[1] <= INT_MAX && shape[2] <= 4) {
      const ImageSize size(shape[0], shape[1], shape[2]);
      return ImageInput{tensor->data().view(), size};
    }
  }
  const char* cure = BytesOf(value)     ? "; call decode_image() first"
                     : value.As<Nest>() ? "; name the image's field in the first argument"
                                        : "";
  return DataError("expected one uint8 image of [height, width, channels], but got ",
                   value.Describe(), cure);
}

}  // namespace headrace
