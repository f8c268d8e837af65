// mixup: MixUp and CutMix. Each row of a batch is mixed with the row before it, and so is its
// label.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "headrace/media/distributions.h"
#include "headrace/media/image_occlusion.h"
#include "headrace/media/image_values.h"
#include "headrace/stages/field_op.h"
#include "headrace/tensor/cast.h"

namespace headrace {
namespace {

using Mixup = v1::Stage::Mixup;

// How a row is mixed with its partner.
struct RowMix {
  size_t partner = 0;
  float share = 1;         // Of the row itself.
  std::optional<Box> box;  // For CutMix: where the partner shows.
};

// The planes of one row of `images`. If `channels_first` is not set, the shape must tell it.
StatusOr<Planes> PlanesToCut(const Tensor& images, const Mixup& mixup) {
  Shape shape = images.shape();
  if (shape.size() < 3 || shape.size() > 5) {
    return DataError("CutMix needs a batch of images or clips, but got ", images.Describe(),
                     "; pass cutmix_alpha=0 for MixUp alone");
  }
  size_t pixel_bytes = ItemSize(images.dtype());
  if (shape.size() > 3) {
    const bool may_be_first = shape[shape.size() - 3] <= 4;
    if (!mixup.has_channels_first() && may_be_first == (shape.back() <= 4)) {
      return DataError("the channels of ", images.Describe(),
                       " could be first or last; pass channels_first=");
    }
    if (!(mixup.has_channels_first() ? mixup.channels_first() : may_be_first)) {
      pixel_bytes *= shape.back();
      shape.pop_back();
    }
  }
  const int64_t height = shape[shape.size() - 2];
  const int64_t width = shape.back();
  if (std::max(height, width) > kInputSideMax) {
    return DataError(images.Describe(), " has a side of more than ", kInputSideMax);
  }
  return Planes{images.data().size() / shape[0] / (height * width * pixel_bytes),
                static_cast<int>(height), static_cast<int>(width), pixel_bytes};
}

// A square share of the image around a random pixel, less what lies outside the image.
RowMix DrawCutMix(const Planes& planes, double alpha, Random& random) {
  const double half_share = std::sqrt(1.0 - DrawSymmetricBeta(alpha, random)) / 2;
  const auto draw = [&](int side) {
    const auto centre = static_cast<int>(random.Below(side));
    const auto half = static_cast<int>(half_share * side);
    const int begin = std::max(centre - half, 0);
    return Interval{begin, std::min(centre + half, side) - begin};
  };
  const Box box{draw(planes.height), draw(planes.width)};
  const double covered =
      static_cast<double>(box.rows.length) * box.columns.length / planes.height / planes.width;
  return {.share = static_cast<float>(1 - covered), .box = box};
}

// Gives float32 [rows, classes].
StatusOr<Tensor> SmoothedTargets(const Element& value, int64_t rows, const Mixup& mixup,
                                 Allocator& allocator) {
  const int64_t classes = mixup.classes();
  const auto* labels = value.As<Tensor>();
  const bool is_whole = labels && labels->dtype() <= DType::kUint64;
  const bool is_dense = labels && labels->shape() == Shape{rows, classes};
  if (!is_dense &&
      !(is_whole && (labels->shape() == Shape{rows} || labels->shape() == Shape{rows, 1}))) {
    return DataError("expected labels that are integers of shape [", rows,
                     "] or probabilities of shape [", rows, ", ", classes, "], but got ",
                     value.Describe());
  }
  HR_ASSIGN_OR_RETURN(const Tensor numbers,
                      Cast(*labels, is_dense ? DType::kFloat32 : DType::kInt64, allocator));
  HR_ASSIGN_OR_RETURN(Buffer data, allocator.Allocate(rows * classes * sizeof(float)));
  const std::span targets(reinterpret_cast<float*>(data.data()), rows * classes);
  if (is_dense) {
    CopyBytes(numbers.data().view(), data.data());
  } else {
    std::ranges::fill(targets, 0.0F);
    for (int64_t row = 0; row < rows; ++row) {
      int64_t label = 0;
      std::memcpy(&label, numbers.data().data() + row * sizeof(label), sizeof(label));
      if (label < 0 || label >= classes) {
        return DataError("row ", row, " has the label ", label, ", but num_classes=", classes,
                         " allows 0 to ", classes - 1);
      }
      targets[row * classes + label] = 1;
    }
  }
  const double kept = 1 - mixup.label_smoothing();
  const double even = mixup.label_smoothing() / static_cast<double>(classes);
  for (float& target : targets) {
    if (!(target >= 0 && target <= 1)) {
      return DataError("row ", (&target - targets.data()) / classes, " has ", target,
                       " among its labels, which must be probabilities from 0 to 1");
    }
    target = static_cast<float>(target * kept + even);
  }
  return Tensor(DType::kFloat32, {rows, classes}, std::move(data));
}

// Without `planes`, all rows are blended, as labels are.
StatusOr<Element> MixRows(const Tensor& batch, std::span<const RowMix> mixes,
                          const std::optional<Planes>& planes, Allocator& allocator) {
  if (std::ranges::all_of(mixes, [](const RowMix& mix) { return mix.share == 1; })) {
    return Element(batch);
  }
  HR_ASSIGN_OR_RETURN(Buffer data, allocator.Allocate(batch.data().size()));
  const size_t row_bytes = data.size() / mixes.size();
  for (size_t row = 0; row < mixes.size(); ++row) {
    const RowMix& mix = mixes[row];
    const char* own = batch.data().data() + row * row_bytes;
    const char* other = batch.data().data() + mix.partner * row_bytes;
    char* result = data.data() + row * row_bytes;
    if (mix.share == 1) {
      std::memcpy(result, own, row_bytes);
    } else if (planes && mix.box) {
      PasteBox(*planes, *mix.box, own, other, result);
    } else {
      BlendValues(own, other, mix.share, batch.dtype(), row_bytes / ItemSize(batch.dtype()),
                  result);
    }
  }
  return Element(Tensor(batch.dtype(), batch.shape(), std::move(data)));
}

class MixupOp final : public FieldOp {
 public:
  MixupOp(Mixup mixup, Key label) : mixup_(std::move(mixup)), label_(std::move(label)) {}

  bool GivesOneSize() const override { return true; }

  StatusOr<FieldResult> Apply(const Element& value, const FieldCall& call) const override {
    if (!call.sample.is_batch) {
      return InvalidArgument("it mixes the rows of a batch, so put it after batch()");
    }
    constexpr DType kTypes[] = {DType::kFloat32, DType::kFloat16, DType::kBfloat16, DType::kUint8};
    const auto* images = value.As<Tensor>();
    if (!images || images->shape().empty() || images->data().size() == 0 ||
        std::ranges::count(kTypes, images->dtype()) == 0) {
      return DataError("expected a batch of uint8, float16, bfloat16 or float32, but got ",
                       value.Describe());
    }
    std::optional<Planes> planes;
    if (mixup_.cutmix_alpha() > 0) {
      HR_ASSIGN_OR_RETURN(planes, PlanesToCut(*images, mixup_));
    }
    const int64_t rows = images->shape()[0];
    HR_ASSIGN_OR_RETURN(const Element* labels, FindField(call.sample.value, label_));
    HR_ASSIGN_OR_RETURN(const Tensor targets, SmoothedTargets(*labels, rows, mixup_, call.scratch));

    const std::vector<RowMix> mixes = DrawMixes(rows, planes, call);
    FieldResult result;
    HR_ASSIGN_OR_RETURN(result.value, MixRows(*images, mixes, planes, call.allocator));
    HR_ASSIGN_OR_RETURN(Element mixed, MixRows(targets, mixes, std::nullopt, call.scratch));
    result.others.emplace_back(label_, std::move(mixed));
    return result;
  }

 private:
  // Padding is no row's partner. It repeats the valid rows, and is mixed as they are.
  std::vector<RowMix> DrawMixes(size_t rows, const std::optional<Planes>& planes,
                                const FieldCall& call) const {
    const size_t valid = std::min<size_t>(call.sample.valid_rows, rows);
    std::vector<RowMix> mixes(rows);
    if (valid < 2) return mixes;
    Random random(call.keys[0]);
    for (size_t row = 0; row < valid; ++row) {
      mixes[row] = row == 0 || mixup_.per_row() ? DrawMix(planes, random) : mixes[0];
      mixes[row].partner = (row + valid - 1) % valid;
    }
    for (size_t row = valid; row < rows; ++row) mixes[row] = mixes[row % valid];
    return mixes;
  }

  // There are `planes` if CutMix is on.
  RowMix DrawMix(const std::optional<Planes>& planes, Random& random) const {
    if (random.Uniform() >= mixup_.probability()) return {};
    const bool blends = mixup_.alpha() > 0;
    if (planes && (!blends || random.Uniform() < mixup_.cutmix_share())) {
      return DrawCutMix(*planes, mixup_.cutmix_alpha(), random);
    }
    return {.share = blends ? DrawSymmetricBeta(mixup_.alpha(), random) : 1};
  }

  Mixup mixup_;
  Key label_;
};

Status CheckMixup(const v1::Stage& stage) {
  constexpr int64_t kClassesMax = 1 << 24;
  constexpr double kAlphaMax = 1e6;
  const Mixup& mixup = stage.mixup();
  const std::optional<Key> field = FieldOf(mixup.field());
  const std::optional<Key> label = FieldOf(mixup.label());
  if (!field || !label || field == label) {
    return InvalidArgument("field and label must be two keys of a dict, or two indices of a tuple");
  }
  HR_RETURN_IF_ERROR(CheckRange("num_classes", mixup.classes(), 1, kClassesMax));
  HR_RETURN_IF_ERROR(CheckRange("alpha", mixup.alpha(), 0, kAlphaMax));
  HR_RETURN_IF_ERROR(CheckRange("cutmix_alpha", mixup.cutmix_alpha(), 0, kAlphaMax));
  HR_RETURN_IF_ERROR(CheckFraction("p", mixup.probability()));
  HR_RETURN_IF_ERROR(CheckFraction("cutmix_share", mixup.cutmix_share()));
  return CheckFraction("label_smoothing", mixup.label_smoothing());
}

StatusOr<std::unique_ptr<Transform>> MakeMixup(StageSetup& setup) {
  const Mixup& mixup = setup.stage.mixup();
  return ApplyToField(std::make_unique<MixupOp>(mixup, FieldOf(mixup.label()).value_or(Key())),
                      FieldOf(mixup.field()), std::nullopt, setup);
}

const bool kMixupRegistered =
    RegisterStage(v1::Stage::kMixup, OneToOneKind("mixup", CheckMixup, MakeMixup));

}  // namespace
}  // namespace headrace
