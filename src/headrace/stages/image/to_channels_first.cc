// to_channels_first: uint8 [channels, height, width], for a trainer that normalizes on its GPU.
#include "headrace/media/image_planes.h"
#include "headrace/stages/field_op.h"
#include "headrace/stages/image/image_array.h"

namespace headrace {
namespace {

class ChannelsFirstOp final : public FieldOp {
 public:
  bool GivesOneSize() const override { return true; }

  StatusOr<FieldResult> Apply(const Element& value, const FieldCall& call) const override {
    HR_ASSIGN_OR_RETURN(ImageLayout layout, LayoutOfPixels(value, call.sample.is_batch));
    const Buffer& pixels = value.As<Tensor>()->data();
    HR_ASSIGN_OR_RETURN(Buffer planes, call.allocator.Allocate(pixels.size()));
    for (int64_t frame = 0; frame < layout.frames; ++frame) {
      const size_t offset = frame * layout.FrameBytes();
      const auto* first = reinterpret_cast<const uint8_t*>(pixels.data() + offset);
      SplitIntoPlanes(ImageView::Packed(first, layout.size),
                      reinterpret_cast<uint8_t*>(planes.data() + offset));
    }
    layout.channels_first = layout.has_channel_axis = true;
    return FieldResult{Element(Tensor(layout.dtype, layout.shape(), std::move(planes)))};
  }
};

StatusOr<std::unique_ptr<Transform>> MakeChannelsFirst(StageSetup& setup) {
  const v1::ImageStage& stage = setup.stage.image();
  return ApplyToField(std::make_unique<ChannelsFirstOp>(), FieldOf(stage), FieldOf(stage.into()),
                      setup);
}

const bool kChannelsFirstRegistered =
    RegisterStage(v1::Stage::kImage, OneToOneKind("to_channels_first", NoCheck, MakeChannelsFirst),
                  v1::ImageStage::kToChannelsFirst);

}  // namespace
}  // namespace headrace
