// MP3, through libmpg123. libsndfile uses that too, but lets it write warnings to stderr, and
// estimates the length of a file that does not state it.
#include <mpg123.h>

#include <algorithm>

#include "headrace/media/audio_cursor.h"
#include "headrace/media/audio_decoder.h"

namespace headrace {
namespace {

// The number of MPEG frames that a Xing header in the first one claims, or zero.
int64_t ClaimedMp3Frames(std::string_view bytes) {
  constexpr size_t kTagEndMax = 42;  // The tag follows the side information, whose size varies.
  const std::string_view start = bytes.substr(0, kTagEndMax);
  const size_t tag = std::min(start.find("Xing"), start.find("Info"));
  if (tag == std::string_view::npos || tag + 12 > bytes.size() || !(bytes[tag + 7] & 1)) return 0;
  int64_t count = 0;
  for (const char digit : bytes.substr(tag + 8, 4))
    count = count << 8 | static_cast<uint8_t>(digit);
  return count;
}

class Mp3Decoder final : public AudioDecoder {
 public:
  explicit Mp3Decoder(std::string_view bytes) : cursor_{bytes} {}

  Status Open() {
    // Left to itself it would choose by the CPU, and its decoders round differently.
    handle_.reset(mpg123_new("x86-64", nullptr));
    if (!handle_) handle_.reset(mpg123_new(nullptr, nullptr));
    if (!handle_) return Error(StatusCode::kResourceExhausted, "cannot make an MP3 decoder");
    mpg123_handle* handle = handle_.get();
    mpg123_param(handle, MPG123_FLAGS, MPG123_QUIET | MPG123_GAPLESS | MPG123_FORCE_FLOAT, 0);
    mpg123_param(handle, MPG123_INDEX_SIZE, -1024, 0);  // It grows, and has every frame.
    // A frame's bits may lie in earlier frames, and at a low bit rate in many.
    mpg123_param(handle, MPG123_PREFRAMES, 32, 0);
    mpg123_format_none(handle);
    mpg123_format2(handle, 0, MPG123_MONO | MPG123_STEREO, MPG123_ENC_FLOAT_32);
    mpg123_replace_reader_handle(
        handle,
        [](void* user, void* to, size_t size) -> ssize_t {
          return AudioCursor::Of(user).Read(to, static_cast<int64_t>(size));
        },
        [](void* user, off_t to, int whence) -> off_t {
          return AudioCursor::Of(user).Seek(to, whence);
        },
        nullptr);
    long rate = 0;
    if (mpg123_open_handle(handle, &cursor_) != MPG123_OK ||
        mpg123_getformat(handle, &rate, &info_.channels, nullptr) != MPG123_OK) {
      return DataError("the MP3 file is truncated or damaged: its frames cannot be found");
    }
    info_.rate = rate;
    HR_RETURN_IF_ERROR(ScanFrames());
    info_.frames = mpg123_length(handle);
    return {};
  }

  const AudioInfo& info() const override { return info_; }

  Status Seek(int64_t frame) override {
    return mpg123_seek(handle_.get(), frame, SEEK_SET) == frame ? Status() : Unreadable();
  }

  Status Read(std::span<float> samples) override {
    size_t done = 0;
    const int result = mpg123_read(handle_.get(), samples.data(), samples.size_bytes(), &done);
    if (result == MPG123_NEW_FORMAT) return ChangesFormat();
    return done == samples.size_bytes() ? Status() : Unreadable();
  }

 private:
  // Finds the length. Fails if a frame is missing, is cut short, or has another format.
  Status ScanFrames() {
    mpg123_handle* handle = handle_.get();
    size_t end = 0;
    for (int result = MPG123_OK; result == MPG123_OK || result == MPG123_NEW_FORMAT;
         result = mpg123_framebyframe_next(handle)) {
      mpg123_frameinfo frame;
      if (mpg123_info(handle, &frame) != MPG123_OK) break;
      const int channels = frame.mode == MPG123_M_MONO ? 1 : 2;
      if (frame.rate != info_.rate || channels != info_.channels) return ChangesFormat();
      end = mpg123_framepos(handle) + frame.framesize;
    }
    const std::string_view rest = cursor_.bytes.substr(std::min(end, cursor_.bytes.size()));
    if (rest.starts_with('\xff')) return DataError("the MP3 file is truncated within a frame");
    if (mpg123_seek(handle, 0, SEEK_SET) != 0 || mpg123_scan(handle) != MPG123_OK)
      return Unreadable();
    const int64_t count = mpg123_framelength(handle);
    // Some encoders count the frame that holds the claim.
    const int64_t claimed = ClaimedMp3Frames(cursor_.bytes);
    if (claimed <= count + 1) return {};
    return DataError("the MP3 file is truncated or damaged: its header claims ", claimed,
                     " frames, but it has ", count);
  }

  Status ChangesFormat() const {
    return DataError("the MP3 file changes its rate or its channels partway");
  }

  Status Unreadable() const { return DecodingFailed("MP3", mpg123_tell(handle_.get()), info_); }

  AudioCursor cursor_;
  std::unique_ptr<mpg123_handle, void (*)(mpg123_handle*)> handle_{nullptr, mpg123_delete};
  AudioInfo info_;
};

}  // namespace

StatusOr<std::unique_ptr<AudioDecoder>> OpenMp3(std::string_view bytes) {
  auto decoder = std::make_unique<Mp3Decoder>(bytes);
  HR_RETURN_IF_ERROR(decoder->Open());
  return decoder;
}

}  // namespace headrace
