#include "headrace/pipeline/image_stage.h"

#include <climits>
#include <mutex>
#include <optional>

#include "headrace/media/image_program.h"
#include "headrace/pipeline/stage_times.h"

namespace headrace {
namespace {

using v1::ImageStage;

// Adds the operation, and returns its public name or null if it is unknown.
const char* Append(const ImageStage& stage, ImageProgram& program) {
  switch (stage.op_case()) {
    case ImageStage::kDecode:
      program.decode = DecodeImage{stage.decode().channels(), stage.decode().pixels_max(),
                                   stage.decode().exif_orientation()};
      return "decode_image";
    case ImageStage::kResize:
      program.ops.emplace_back(Resize{stage.resize().height(), stage.resize().width()});
      return "resize";
    case ImageStage::kCenterCrop:
      program.ops.emplace_back(
          CenterCrop{stage.center_crop().height(), stage.center_crop().width()});
      return "center_crop";
    case ImageStage::kRandomResizedCrop: {
      const auto& crop = stage.random_resized_crop();
      program.ops.emplace_back(RandomResizedCrop{crop.size().height(), crop.size().width(),
                                                 crop.scale_min(), crop.scale_max(),
                                                 crop.ratio_min(), crop.ratio_max()});
      return "random_resized_crop";
    }
    case ImageStage::kRandomFlip:
      program.ops.emplace_back(RandomFlip{stage.random_flip()});
      return "random_flip";
    case ImageStage::kNormalize: {
      const auto& normalize = stage.normalize();
      program.normalize = Normalize{{normalize.mean().begin(), normalize.mean().end()},
                                    {normalize.deviation().begin(), normalize.deviation().end()},
                                    normalize.channels_first()};
      return "normalize";
    }
    case ImageStage::OP_NOT_SET:
      break;
  }
  return nullptr;
}

bool GivesOneSize(const ImageProgram& program) {
  bool fixed = false;
  for (const ImageOp& op : program.ops) {
    const auto* resize = std::get_if<Resize>(&op);
    if (resize ? resize->width != 0 : !std::holds_alternative<RandomFlip>(op)) fixed = true;
  }
  return fixed;
}

// One buffer with a row for each image, made when the first image tells its size. Thread-safe.
class Slab {
 public:
  Slab(Allocator& allocator, size_t rows) : allocator_(allocator), rows_(rows) {}

  StatusOr<Buffer> Row(size_t row, size_t bytes) {
    std::lock_guard lock(mutex_);
    if (!whole_.owner()) {
      HR_ASSIGN_OR_RETURN(whole_, allocator_.Allocate(rows_ * bytes));
    }
    if (whole_.size() != rows_ * bytes) return allocator_.Allocate(bytes);  // Other channels.
    return whole_.Slice(row * bytes, bytes);
  }

 private:
  Allocator& allocator_;
  size_t rows_;
  std::mutex mutex_;
  Buffer whole_;  // Guarded by mutex_.
};

class ImageTransform final : public Transform {
 public:
  ImageTransform(const PlannedStage& first, const Describer& describer)
      : field_(FieldOf(first.stage.image())), describer_(describer), name_(Add(first)) {}

  bool Extend(const PlannedStage& next) {
    const ImageStage& stage = next.stage.image();
    if (!next.stage.has_image() || stage.has_decode() || FieldOf(stage) != field_) return false;
    return !program_.normalize && Add(next) != nullptr;
  }

  Status Apply(std::span<Sample> samples, const Context& context) const override {
    for (Sample& sample : samples) {
      HR_RETURN_IF_ERROR(Attempt(sample, context, [&] {
        return Materialize(sample, name_, describer_, context.scratch);
      }));
    }
    std::optional<Slab> slab;
    if (GivesOneSize(program_)) slab.emplace(context.output, samples.size());
    return Stopwatch::ParallelFor(context.threads, samples.size(), [&](size_t i) {
      Sample& sample = samples[i];
      return Attempt(sample, context, [&]() -> Status {
        HR_RETURN_IF_ERROR(describer_.Enter(context, [&] { return std::string(name_); }, sample));
        const Status status = Run(sample, context, [&](size_t bytes) {
          return slab ? slab->Row(i, bytes) : context.scratch.Allocate(bytes);
        });
        return status.ok() ? status : describer_.Blame(status, name_, sample);
      });
    });
  }

 private:
  const char* Add(const PlannedStage& planned) {
    const char* name = Append(planned.stage.image(), program_);
    op_stages_.resize(program_.ops.size(), planned.id);
    return name;
  }

  StatusOr<Element*> FindImage(Element& sample) const {
    if (!field_) return &sample;
    Nest* nest = sample.As<Nest>();
    if (Element* image = nest ? nest->Find(*field_) : nullptr) return image;
    return DataError("it has no field ", DescribeKey(*field_), "; it is ", sample.Describe());
  }

  StatusOr<ImageInput> InputOf(const Element& image) const {
    const auto* blob = image.As<Blob>();
    const bool is_bytes = blob && blob->kind == Blob::Kind::kBytes;
    if (program_.decode) {
      if (is_bytes) return ImageInput{blob->data.view()};
      return DataError("expected the bytes of an image file, but got ", image.Describe());
    }
    if (const auto* tensor = image.As<Tensor>(); tensor && tensor->dtype() == DType::kUint8) {
      Shape shape = tensor->shape();
      if (shape.size() == 2) shape.push_back(1);
      if (shape.size() == 3 && shape[0] <= INT_MAX && shape[1] <= INT_MAX && shape[2] <= 4) {
        const ImageSize size(shape[0], shape[1], shape[2]);
        return ImageInput{tensor->data().view(), size};
      }
    }
    return DataError("expected one uint8 image of [height, width, channels], but got ",
                     image.Describe(), is_bytes ? "; call decode_image() first" : "");
  }

  Status Run(Sample& sample, const Context& context,
             const std::function<StatusOr<Buffer>(size_t)>& allocate) const {
    HR_ASSIGN_OR_RETURN(Element * image, FindImage(sample.value));
    HR_ASSIGN_OR_RETURN(const ImageInput input, InputOf(*image));
    std::vector<uint64_t> keys;
    keys.reserve(op_stages_.size());
    for (uint64_t stage : op_stages_) keys.push_back(context.Key(sample.key, stage));

    const DType dtype = program_.normalize ? DType::kFloat32 : DType::kUint8;
    Shape shape;
    Buffer data;
    const auto destination = [&](const ImageSize& size) -> StatusOr<char*> {
      shape = {size.height, size.width, size.channels};
      if (program_.normalize && program_.normalize->channels_first) {
        shape = {size.channels, size.height, size.width};
      } else if (!program_.decode && image->As<Tensor>()->shape().size() == 2) {
        shape.pop_back();
      }
      HR_ASSIGN_OR_RETURN(data, allocate(*ItemCount(shape) * ItemSize(dtype)));
      return data.data();
    };
    HR_RETURN_IF_ERROR(RunImageProgram(program_, input, keys, destination));
    *image = Element(Tensor(dtype, std::move(shape), std::move(data)));
    return {};
  }

  std::optional<Key> field_;
  const Describer& describer_;
  ImageProgram program_;
  std::vector<uint64_t> op_stages_;
  const char* name_;  // Of the first stage. Declared last, because its initialiser fills the rest.
};

}  // namespace

Status ValidateImageStage(const ImageStage& stage) {
  ImageProgram program;
  if (!Append(stage, program)) return InvalidArgument("an image stage is unknown");
  return ValidateImageProgram(program);
}

std::shared_ptr<const Transform> FuseImageStages(std::span<const PlannedStage>& stages,
                                                 const Describer& describer) {
  auto transform = std::make_shared<ImageTransform>(stages[0], describer);
  do {
    stages = stages.subspan(1);
  } while (!stages.empty() && transform->Extend(stages[0]));
  return transform;
}

}  // namespace headrace
