// decode_mask: an image file to the numbers that it stores.
#include "headrace/media/mask_decoder.h"
#include "headrace/stages/field_op.h"
#include "headrace/stages/field_values.h"

namespace headrace {
namespace {

class DecodeMaskOp final : public FieldOp {
 public:
  explicit DecodeMaskOp(const v1::DecodeMask& settings)
      : options_{.pixels_max = settings.pixels_max(),
                 .exif_orientation = settings.exif_orientation()} {}

  StatusOr<FieldResult> Apply(const Element& value, const FieldCall& call) const override {
    const std::optional<std::string_view> file = FileBytesOf(value);
    if (!file) {
      return DataError("expected the bytes of a mask's file, but got ", value.Describe());
    }
    HR_ASSIGN_OR_RETURN(Tensor mask, DecodeMaskFile(*file, options_, call.allocator));
    return FieldResult{Element(std::move(mask))};
  }

 private:
  DecodeMask options_;
};

Status CheckDecodeMask(const v1::Stage& stage) {
  return CheckRange("max_pixels", stage.decode_mask().pixels_max(), 1);
}

StatusOr<std::unique_ptr<Transform>> MakeDecodeMask(StageSetup& setup) {
  const v1::DecodeMask& settings = setup.stage.decode_mask();
  return ApplyToField(std::make_unique<DecodeMaskOp>(settings), FieldOf(settings.field()),
                      FieldOf(settings.into()), setup);
}

const bool kDecodeMaskRegistered = RegisterStage(
    v1::Stage::kDecodeMask, OneToOneKind("decode_mask", CheckDecodeMask, MakeDecodeMask));

}  // namespace
}  // namespace headrace
