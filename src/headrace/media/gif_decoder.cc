#include <gif_lib.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "headrace/media/image_decoder.h"
#include "headrace/media/image_rows.h"

namespace headrace {
namespace {

// Reads the first frame. As in Pillow, the screen grows to hold it, and what it leaves uncovered
// has its transparent colour, or else the palette's first.
class GifDecoder final : public ImageDecoder {
 public:
  ~GifDecoder() override { DGifCloseFile(gif_, nullptr); }

  const char* format() const override { return "GIF"; }
  void KeepStoredValues() override { keeps_values_ = true; }

  StatusOr<ImageSize> ReadHeader(std::string_view bytes, int channels) override {
    rest_ = bytes;
    int error = 0;
    gif_ = DGifOpen(this, OnRead, &error);
    if (gif_ == nullptr) return Failure(error);
    HR_RETURN_IF_ERROR(FindFrame());
    const GifImageDesc& frame = gif_->Image;
    if (frame.Height == 0 || frame.Width == 0) return DataError("damaged GIF: its frame is empty");
    size_ = {std::max(gif_->SHeight, frame.Top + frame.Height),
             std::max(gif_->SWidth, frame.Left + frame.Width),
             channels == 1 || keeps_values_ ? 1 : 3};
    return size_;
  }

  StatusOr<ImageView> ReadPixels(const Box& box, Scratch& scratch) override {
    const GifImageDesc& frame = gif_->Image;
    const ColorMapObject* map = frame.ColorMap ? frame.ColorMap : gif_->SColorMap;
    const Palette palette = keeps_values_ ? GrayPalette(8) : PaletteOf(map);
    const ImageSize screen{size_.height, size_.width, 3};
    uint8_t* rgb = scratch.Reserve(PackedBytes(screen));
    if (frame.Height < screen.height || frame.Width < screen.width) {
      for (size_t i = 0; i < PackedBytes(screen); i += 3) {
        std::memcpy(rgb + i, &palette[background_], 3);
      }
    }
    // The first row of each pass over the frame, and its step.
    using Passes = std::vector<std::pair<int, int>>;
    std::vector<uint8_t> indices(frame.Width);
    for (const auto& [first, step] :
         frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
      for (int y = first; y < frame.Height; y += step) {
        if (DGifGetLine(gif_, indices.data(), frame.Width) != GIF_OK) return Failure(gif_->Error);
        uint8_t* to = rgb + (frame.Top + y) * RowBytes(screen) + 3 * frame.Left;
        for (const uint8_t index : indices) to = std::copy_n(palette[index].data(), 3, to);
      }
    }
    return CropDecodedRgb(rgb, size_, box);
  }

 private:
  static int OnRead(GifFileType* gif, GifByteType* to, int count) {
    GifDecoder& self = *static_cast<GifDecoder*>(gif->UserData);
    const size_t copied = self.rest_.copy(reinterpret_cast<char*>(to), count);
    self.rest_.remove_prefix(copied);
    self.is_cut_ |= std::cmp_less(copied, count);
    return static_cast<int>(copied);
  }

  static Palette PaletteOf(const ColorMapObject* map) {
    if (map == nullptr) return GrayPalette(8);
    Palette palette{};
    for (int i = 0; i < std::min(map->ColorCount, 256); ++i) {
      palette[i] = {map->Colors[i].Red, map->Colors[i].Green, map->Colors[i].Blue};
    }
    return palette;
  }

  Status FindFrame() {
    while (true) {
      GifRecordType record = UNDEFINED_RECORD_TYPE;  // It stays so for a stray byte.
      DGifGetRecordType(gif_, &record);
      if (is_cut_) return Failure(gif_->Error);
      if (record == TERMINATE_RECORD_TYPE) return DataError("damaged GIF: it has no frame");
      if (record == EXTENSION_RECORD_TYPE) HR_RETURN_IF_ERROR(ReadExtension());
      if (record != IMAGE_DESC_RECORD_TYPE) continue;
      return DGifGetImageDesc(gif_) == GIF_OK ? Status() : Failure(gif_->Error);
    }
  }

  Status ReadExtension() {
    int code = 0;
    GifByteType* block = nullptr;  // Its first byte is its length.
    if (DGifGetExtension(gif_, &code, &block) != GIF_OK) return Failure(gif_->Error);
    if (GraphicsControlBlock control{}; code == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
                                        DGifExtensionToGCB(*block, block + 1, &control) == GIF_OK) {
      background_ = std::max(control.TransparentColor, 0);
    }
    while (block != nullptr) {
      if (DGifGetExtensionNext(gif_, &block) != GIF_OK) return Failure(gif_->Error);
    }
    return {};
  }

  Status Failure(int error) const {
    if (is_cut_) return DataError("truncated GIF: the file ends before the image");
    if (error == D_GIF_ERR_NOT_ENOUGH_MEM) {
      return Error(StatusCode::kResourceExhausted, "out of memory for a GIF");
    }
    const char* message = GifErrorString(error);
    return DataError("damaged GIF: ", message ? message : "invalid data");
  }

  GifFileType* gif_ = nullptr;
  std::string_view rest_;
  bool is_cut_ = false;
  bool keeps_values_ = false;
  int background_ = 0;
  ImageSize size_;
};

}  // namespace

std::unique_ptr<ImageDecoder> NewGifDecoder() { return std::make_unique<GifDecoder>(); }

}  // namespace headrace
