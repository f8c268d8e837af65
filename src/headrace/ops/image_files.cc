// Ops that decode images. As in TensorFlow, the content decides the format, whatever the op's name.
#include <algorithm>

#include "headrace/media/image_decoder.h"
#include "headrace/ops/families.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

StatusOr<Box> BoxIn(const Tensor& window, const ImageSize& size) {
  HR_ASSIGN_OR_RETURN(const Shape at, FewInts(window, "crop_window"));
  if (at.size() != 4 || at[0] < 0 || at[1] < 0 || at[2] < 1 || at[3] < 1 ||
      at[0] + at[2] > size.height || at[1] + at[3] > size.width) {
    return InvalidArgument("crop_window ", ShapeText(at),
                           " is not the top, left, height and width of ", "a box in an image of ",
                           ShapeText({size.height, size.width}));
  }
  return Box{{static_cast<int>(at[0]), static_cast<int>(at[2])},
             {static_cast<int>(at[1]), static_cast<int>(at[3])}};
}

// TensorFlow gives an animation another shape, and most other formats an error.
Status CheckImageFormat(const ImageDecoder& decoder) {
  const std::string_view format = decoder.format();
  if (format == "JPEG" || format == "PNG" || format == "WebP") return {};
  return DataError(decoder.format(), " is not supported, only JPEG, PNG and still WebP");
}

// The call's second input, if it has one, is the box to decode. Reals are in [0, 1].
StatusOr<Tensor> DecodePixels(const Call& call, int channels, Type type, Scratch& scratch) {
  HR_ASSIGN_OR_RETURN(const std::string_view file, OneString(call.in(0), "contents"));
  HR_ASSIGN_OR_RETURN(const std::unique_ptr<ImageDecoder> decoder, NewDecoderFor(file));
  const StatusOr<ImageSize> header = decoder->ReadHeader(file, channels);
  HR_RETURN_IF_ERROR(CheckImageFormat(*decoder));
  HR_ASSIGN_OR_RETURN(const ImageSize size, header);
  // TensorFlow passes over a JPEG's other damage too, but not over this.
  if (decoder->lacks_end_marker()) return DataError("truncated JPEG: it has no end marker");
  if (channels > size.channels) return InvalidArgument("only a PNG can be decoded to 4 channels");
  if (type != Type::kUint8 && decoder->stored_bits() > 8) {
    return Error(StatusCode::kUnimplemented, "a PNG of 16 bits can only be decoded to uint8");
  }
  if (int64_t{size.height} * size.width > kOutputPixelsMax) {
    return DataError("an image may have ", kOutputPixelsMax, " pixels, and this has ", size.height,
                     " by ", size.width);
  }
  // Whatever the box, the decoder may need memory for the whole image.
  HR_RETURN_IF_ERROR(CheckBytes(call.device, DType::kUint8,
                                {size.height, size.width, size.channels}, PackedBytes(size)));
  HR_ASSIGN_OR_RETURN(const Box box,
                      call.inputs.size() > 1 ? BoxIn(call.in(1), size) : WholeBox(size));
  HR_ASSIGN_OR_RETURN(const ImageView view, decoder->ReadPixels(box, scratch));
  HR_ASSIGN_OR_RETURN(
      Tensor image,
      NewTensor(call.device, DType::kUint8, {box.rows.length, box.columns.length, size.channels}));
  uint8_t* to = Items<uint8_t>(image);
  for (int y = 0; y < view.size.height; ++y) to = std::copy_n(view.Row(y), RowBytes(view.size), to);
  if (type == Type::kUint8) return image;
  HR_ASSIGN_OR_RETURN(image, Convert(call.device, image, DType::kFloat32));
  for (float& item : std::span(Items<float>(image), Count(image))) item *= 1.0F / 255;
  return image;
}

Kernel DecodingKernel(Setup& setup, Type type) {
  const int64_t channels = setup.attrs.Int("channels", 0);
  if (channels < 0 || channels == 2 || channels > 4) {
    setup.attrs.Refuse(InvalidArgument("the attr 'channels' must be 0, 1, 3 or 4, not ", channels));
  }
  return OnTensors([=](Call& call) {
    thread_local Scratch scratch;
    const StatusOr<Tensor> image = DecodePixels(call, static_cast<int>(channels), type, scratch);
    scratch.ReleaseIfOver(kScratchKeptBytesMax);
    return AsBadArgument(SetOutput(call, 0, image));
  });
}

Kernel DecodeJpeg(Setup& setup) {
  AttrReader& attrs = setup.attrs;
  attrs.Require(attrs.Int("ratio", 1) == 1, "ratio", "1");
  attrs.Require(attrs.Bool("fancy_upscaling", true), "fancy_upscaling", "true");
  attrs.Require(!attrs.Bool("try_recover_truncated", false), "try_recover_truncated", "false");
  attrs.Require(attrs.Float("acceptable_fraction", 1) == 1, "acceptable_fraction", "1");
  // TensorFlow calls it a hint. The accurate method is always used.
  const std::string method = attrs.String("dct_method", "");
  attrs.Require(method.empty() || method == "INTEGER_FAST" || method == "INTEGER_ACCURATE",
                "dct_method", "INTEGER_FAST or INTEGER_ACCURATE");
  return DecodingKernel(setup, Type::kUint8);
}

Kernel DecodePng(Setup& setup) {
  setup.attrs.Require(setup.attrs.TypeAt("dtype", Type::kUint8) == Type::kUint8, "dtype", "uint8");
  return DecodingKernel(setup, Type::kUint8);
}

Kernel DecodeAny(Setup& setup) {
  setup.attrs.Bool("expand_animations", true);  // It has no effect, as animations are refused.
  const Type type = setup.attrs.TypeAt("dtype", Type::kUint8);
  setup.attrs.Require(type == Type::kUint8 || type == Type::kFloat32, "dtype", "uint8 or float32");
  return DecodingKernel(setup, type);
}

Kernel JpegShape(Setup& setup) {
  return OnTensors([type = setup.attrs.TypeAt("output_type", Type::kInt32)](Call& call) {
    HR_ASSIGN_OR_RETURN(const std::string_view file, OneString(call.in(0), "contents"));
    const std::unique_ptr<ImageDecoder> decoder = NewJpegDecoder();
    const StatusOr<ImageSize> size = decoder->ReadHeader(file, 0);
    if (!size.ok()) return AsBadArgument(size.status());
    const int components = decoder->stores_cmyk() ? 4 : size->channels;
    return SetInts(call, 0, type, {3}, Shape{size->height, size->width, components});
  });
}

}  // namespace

constinit const OpTable kImageFileOps = {
    {"DecodeJpeg(contents: string) -> (image: uint8)", DecodeJpeg},
    {"DecodeAndCropJpeg(contents: string, crop_window: int32) -> (image: uint8)", DecodeJpeg},
    {"DecodePng(contents: string) -> (image: dtype=uint8)", DecodePng},
    {"DecodeImage(contents: string) -> (image: dtype=uint8)", DecodeAny},
    {"ExtractJpegShape(contents: string) -> (image_shape: output_type=int32)", JpegShape},
};

}  // namespace headrace::ops
