// Ops that decode images. As in TensorFlow, the content decides the format, whatever the op's name.
#include <spng.h>

#include <algorithm>

#include "headrace/media/image_decoder.h"
#include "headrace/ops/cast.h"
#include "headrace/ops/families.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

constexpr size_t kScratchBytesKept = size_t{16} << 20;

bool IsJpeg(std::string_view file) { return file.starts_with("\xff\xd8\xff"); }
bool IsPng(std::string_view file) { return file.starts_with("\x89PNG"); }

// Zero after the file's end.
size_t ByteAt(std::string_view file, size_t offset) {
  return offset < file.size() ? static_cast<uint8_t>(file[offset]) : 0;
}

size_t ShortAt(std::string_view file, size_t offset) {
  return ByteAt(file, offset) << 8 | ByteAt(file, offset + 1);
}

int JpegComponents(std::string_view file) {
  for (size_t at = 2; at < file.size();) {
    const size_t marker = ByteAt(file, at + 1);
    const bool has_length = ByteAt(file, at) == 0xff && marker >= 0xc0 && marker != 0xff &&
                            (marker < 0xd0 || marker > 0xd9);
    const bool is_frame = marker <= 0xcf && marker != 0xc4 && marker != 0xc8 && marker != 0xcc;
    if (has_length && is_frame) return static_cast<int>(ByteAt(file, at + 9));
    at += has_length ? 2 + ShortAt(file, at + 2) : 1;
  }
  return 3;
}

int PngChannels(std::string_view file) {
  const size_t color_type = ByteAt(file, 25);
  if (color_type == SPNG_COLOR_TYPE_GRAYSCALE) return 1;
  if (color_type == SPNG_COLOR_TYPE_GRAYSCALE_ALPHA) return 2;
  if (color_type == SPNG_COLOR_TYPE_TRUECOLOR_ALPHA) return 4;
  for (size_t at = 8; color_type == SPNG_COLOR_TYPE_INDEXED && at + 8 <= file.size();) {
    if (file.substr(at + 4, 4) == "tRNS") return 4;
    at += 12 + (ShortAt(file, at) << 16 | ShortAt(file, at + 2));
  }
  return 3;
}

// What `channels=0` stands for.
int OwnChannels(std::string_view file) {
  if (IsJpeg(file)) return JpegComponents(file) == 1 ? 1 : 3;
  return IsPng(file) ? PngChannels(file) : 3;
}

// ImageDecoder drops alpha. The result has four channels, and lives in `scratch`.
StatusOr<ImageView> DecodeWithAlpha(std::string_view file, ImageSize size, Scratch& scratch) {
  if (!IsPng(file)) return InvalidArgument("only a PNG can be decoded to 4 channels");
  constexpr size_t kMetadataBytesMax = size_t{64} << 20;
  size.channels = 4;
  const size_t bytes = PackedBytes(size);
  uint8_t* pixels = scratch.Reserve(bytes);
  const std::unique_ptr<spng_ctx, void (*)(spng_ctx*)> png(spng_ctx_new(0), spng_ctx_free);
  int error =
      png ? spng_set_chunk_limits(png.get(), kMetadataBytesMax, kMetadataBytesMax) : SPNG_EMEM;
  if (!error) error = spng_set_png_buffer(png.get(), file.data(), file.size());
  if (!error) error = spng_decode_image(png.get(), pixels, bytes, SPNG_FMT_RGBA8, SPNG_DECODE_TRNS);
  if (error) return DataError("damaged PNG: ", spng_strerror(error));
  return ImageView::Packed(pixels, size);
}

// `view` has the channels of `image`, or four where that has gray and alpha.
void CopyPixels(const ImageView& view, const Tensor& image) {
  uint8_t* to = Items<uint8_t>(image);
  const size_t row_bytes = RowBytes(view.size);
  for (int y = 0; y < view.size.height; ++y) {
    const uint8_t* row = view.Row(y);
    if (image.shape()[2] == view.size.channels) {
      to = std::copy_n(row, row_bytes, to);
    } else {
      for (size_t i = 0; i < row_bytes; i += 4) to = std::copy_n(row + i + 2, 2, to);
    }
  }
}

StatusOr<Box> BoxIn(const Tensor& window, const ImageSize& size) {
  HR_ASSIGN_OR_RETURN(const Shape at, FewInts(window, "crop_window"));
  if (at.size() != 4 || at[0] < 0 || at[1] < 0 || at[2] < 1 || at[3] < 1 ||
      at[0] + at[2] > size.height || at[1] + at[3] > size.width) {
    return InvalidArgument("crop_window ", Text(at), " is not the top, left, height and width of ",
                           "a box in an image of ", Text({size.height, size.width}));
  }
  return Box{{static_cast<int>(at[0]), static_cast<int>(at[2])},
             {static_cast<int>(at[1]), static_cast<int>(at[3])}};
}

// The call's second input, if it has one, is the box to decode.
StatusOr<Tensor> DecodePixels(const Call& call, int channels, Scratch& scratch) {
  HR_ASSIGN_OR_RETURN(const std::string_view file, OneString(call.in(0), "contents"));
  if (channels == 0) channels = OwnChannels(file);
  HR_ASSIGN_OR_RETURN(const std::unique_ptr<ImageDecoder> decoder, NewDecoderFor(file));
  HR_ASSIGN_OR_RETURN(const ImageSize size, decoder->ReadHeader(file, channels == 1 ? 1 : 3));
  if (int64_t{size.height} * size.width > kOutputPixelsMax) {
    return DataError("an image may have ", kOutputPixelsMax, " pixels, and this has ", size.height,
                     " by ", size.width);
  }
  // Whatever the box, the decoder may need memory for all of it.
  HR_RETURN_IF_ERROR(CheckBytes(call.device, DType::kUint8, {size.height, size.width, channels},
                                static_cast<size_t>(channels) * size.height * size.width));
  HR_ASSIGN_OR_RETURN(const Box box,
                      call.inputs.size() > 1 ? BoxIn(call.in(1), size) : WholeBox(size));
  const bool has_alpha = channels % 2 == 0;
  HR_ASSIGN_OR_RETURN(const ImageView view, has_alpha ? DecodeWithAlpha(file, size, scratch)
                                                      : decoder->ReadPixels(box, scratch));
  HR_ASSIGN_OR_RETURN(Tensor image, NewTensor(call.device, DType::kUint8,
                                              {box.rows.length, box.columns.length, channels}));
  CopyPixels(has_alpha ? view.Crop(box) : view, image);
  return image;
}

// Reals are in [0, 1].
Status Decode(Call& call, int channels, Type type) {
  thread_local Scratch scratch;
  const StatusOr<Tensor> image = DecodePixels(call, channels, scratch);
  scratch.ReleaseIfOver(kScratchBytesKept);
  if (!image.ok()) return AsBadArgument(image.status());
  if (type == Type::kUint8) return SetOutput(call, 0, image);
  if (const std::string& file = call.in(0).strings()[0]; IsPng(file) && ByteAt(file, 24) > 8) {
    return Error(StatusCode::kUnimplemented, "a PNG of 16 bits can only be decoded to uint8");
  }
  HR_ASSIGN_OR_RETURN(Tensor reals, Convert(call.device, *image, DType::kFloat32));
  for (float& item : std::span(Items<float>(reals), Count(reals))) item *= 1.0F / 255;
  return SetOutput(call, 0, std::move(reals));
}

Kernel DecodingKernel(Setup& setup, Type type) {
  const int64_t channels = setup.attrs.Int("channels", 0);
  if (channels < 0 || channels == 2 || channels > 4) {
    setup.attrs.Refuse(InvalidArgument("the attr 'channels' must be 0, 1, 3 or 4, not ", channels));
  }
  return OnTensors([=](Call& call) { return Decode(call, static_cast<int>(channels), type); });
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
    const StatusOr<ImageSize> size = NewJpegDecoder()->ReadHeader(file, 3);
    if (!size.ok()) return AsBadArgument(size.status());
    return SetInts(call, 0, type, {3}, Shape{size->height, size->width, JpegComponents(file)});
  });
}

constexpr OpSpec kImageFileOps[] = {
    {"DecodeJpeg(contents: string) -> (image: uint8)", DecodeJpeg},
    {"DecodeAndCropJpeg(contents: string, crop_window: int32) -> (image: uint8)", DecodeJpeg},
    {"DecodePng(contents: string) -> (image: dtype=uint8)", DecodePng},
    {"DecodeImage(contents: string) -> (image: dtype=uint8)", DecodeAny},
    {"ExtractJpegShape(contents: string) -> (image_shape: output_type=int32)", JpegShape},
};

}  // namespace

std::span<const OpSpec> ImageFileOps() { return kImageFileOps; }

}  // namespace headrace::ops
