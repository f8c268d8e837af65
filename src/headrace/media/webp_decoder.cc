#include <webp/decode.h>
#include <webp/demux.h>

#include "headrace/media/image_decoder.h"

namespace headrace {
namespace {

Status WebpStatus(VP8StatusCode code) {
  switch (code) {
    case VP8_STATUS_OK:
      return {};
    case VP8_STATUS_OUT_OF_MEMORY:
      return Error(StatusCode::kResourceExhausted, "out of memory for a WebP");
    case VP8_STATUS_NOT_ENOUGH_DATA:
    case VP8_STATUS_SUSPENDED:
      return DataError("truncated WebP: the file ends before the image");
    case VP8_STATUS_UNSUPPORTED_FEATURE:
      return DataError("the WebP uses a feature that is not supported");
    default:
      return DataError("damaged WebP: invalid bitstream");
  }
}

// Decodes the whole image, because libwebp's cropping changes the colours along the crop's sides.
class WebpDecoder final : public ImageDecoder {
 public:
  const char* format() const override {
    return config_.input.has_animation != 0 ? "animated WebP" : "WebP";
  }

  StatusOr<ImageSize> ReadHeader(std::string_view bytes, int channels) override {
    if (WebPInitDecoderConfig(&config_) == 0) {
      return Error(StatusCode::kInternal, "libwebp does not match the headers of this build");
    }
    file_ = AsBytes(bytes);
    HR_RETURN_IF_ERROR(WebpStatus(WebPGetFeatures(file_.data(), file_.size(), &config_.input)));
    size_ = {config_.input.height, config_.input.width, channels == 1 ? 1 : 3};
    return size_;
  }

  StatusOr<ImageView> ReadPixels(const Box& box, Scratch& scratch) override {
    const ImageSize rgb{size_.height, size_.width, 3};
    uint8_t* pixels = scratch.Reserve(PackedBytes(rgb));
    if (config_.input.has_animation != 0) {
      HR_RETURN_IF_ERROR(ReadFirstFrame(pixels));
      return CropDecodedRgb(pixels, size_, box);
    }
    config_.output.colorspace = MODE_RGB;
    config_.output.is_external_memory = 1;
    config_.output.u.RGBA = {pixels, static_cast<int>(RowBytes(rgb)), PackedBytes(rgb)};
    HR_RETURN_IF_ERROR(WebpStatus(WebPDecode(file_.data(), file_.size(), &config_)));
    return CropDecodedRgb(pixels, size_, box);
  }

 private:
  // What the frame leaves uncovered is black.
  Status ReadFirstFrame(uint8_t* rgb) const {
    const WebPData data{file_.data(), file_.size()};
    const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> frames(
        WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
    WebPAnimInfo canvas{};
    uint8_t* rgba = nullptr;
    int time_ms = 0;
    if (!frames || !WebPAnimDecoderGetInfo(frames.get(), &canvas) ||
        std::cmp_not_equal(canvas.canvas_height, size_.height) ||
        std::cmp_not_equal(canvas.canvas_width, size_.width) ||
        !WebPAnimDecoderGetNext(frames.get(), &rgba, &time_ms)) {
      return DataError("damaged or truncated WebP: its first frame cannot be read");
    }
    DropAlpha(rgba, static_cast<size_t>(size_.height) * size_.width, rgb);
    return {};
  }

  std::span<const uint8_t> file_;
  WebPDecoderConfig config_{};
  ImageSize size_;
};

}  // namespace

std::unique_ptr<ImageDecoder> NewWebpDecoder() { return std::make_unique<WebpDecoder>(); }

}  // namespace headrace
