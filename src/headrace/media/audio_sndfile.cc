// WAV, FLAC and Ogg Opus, through libsndfile.
#include <sndfile.h>

#include <algorithm>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <vector>

#include "headrace/media/audio_container.h"
#include "headrace/media/audio_cursor.h"
#include "headrace/media/audio_decoder.h"

namespace headrace {
namespace {

class SndfileDecoder final : public AudioDecoder {
 public:
  SndfileDecoder(const char* format, std::string_view bytes) : format_(format), cursor_{bytes} {}

  // Makes it read a copy of the file, in which the size at `offset` says "to the end".
  void ReplaceSize(size_t offset) {
    copy_ = cursor_.bytes;
    cursor_.bytes = copy_.replace(offset, 4, 4, '\xff');
  }

  Status Open() {
    // libsndfile keeps the reason why an open failed in a global, which any other open overwrites.
    // So a failed one is done again alone.
    static std::shared_mutex opening;
    SF_INFO found;
    if (std::shared_lock shared(opening); !TryOpen(found)) {
      shared.unlock();
      const std::unique_lock alone(opening);
      if (!TryOpen(found)) return Damaged(sf_strerror(nullptr));
    }
    info_ = {found.samplerate, found.channels, found.frames};
    can_seek_ = found.seekable != 0;
    if ((found.format & SF_FORMAT_SUBMASK) == SF_FORMAT_OPUS) run_up_frames_ = info_.rate;
    return CheckAudioFormat(info_.rate, info_.channels);
  }

  // Proves that a FLAC file has the frames that it claims, or counts them if it claims none.
  Status SettleLength(int64_t frames_max) {
    const int64_t claimed = info_.frames;
    const bool has_claim = claimed != SF_COUNT_MAX;
    std::vector<float> last(info_.channels);
    if (has_claim && Seek(claimed - 1).ok() && Read(last).ok()) return {};
    HR_RETURN_IF_ERROR(Open());
    const int64_t frames = Skip(std::min(claimed, frames_max + 1));
    if (has_claim && frames < claimed) {
      return DataError("the FLAC file is truncated or damaged: its header claims ", claimed,
                       " samples, but its end cannot be read");
    }
    if (!has_claim && frames > frames_max) {
      return DataError("the FLAC file does not state its length, which is over max_samples=",
                       frames_max);
    }
    if (sf_error(file_.get()) != 0) return Damaged(sf_strerror(file_.get()));
    HR_RETURN_IF_ERROR(Open());
    info_.frames = frames;
    return {};
  }

  const AudioInfo& info() const override { return info_; }

  Status Seek(int64_t frame) override {
    const int64_t target = std::max<int64_t>(frame - run_up_frames_, 0);
    if (frame < position_ || (can_seek_ && target > position_)) {
      if (sf_seek(file_.get(), target, SEEK_SET) != target) return Unreadable();
      position_ = target;
    }
    const int64_t gap = frame - position_;
    return Skip(gap) == gap ? Status() : Unreadable();
  }

  Status Read(std::span<float> samples) override {
    const auto frames = static_cast<int64_t>(samples.size()) / info_.channels;
    return ReadSome(samples.data(), frames) == frames ? Status() : Unreadable();
  }

 private:
  bool TryOpen(SF_INFO& found) {
    SF_VIRTUAL_IO io{.get_filelen = [](void* user) { return AudioCursor::Of(user).size(); },
                     .seek = [](sf_count_t to, int whence,
                                void* user) { return AudioCursor::Of(user).Seek(to, whence); },
                     .read = [](void* to, sf_count_t size,
                                void* user) { return AudioCursor::Of(user).Read(to, size); },
                     .tell = [](void* user) { return AudioCursor::Of(user).position; }};
    file_.reset();
    cursor_.position = position_ = 0;
    found = {};
    file_.reset(sf_open_virtual(&io, SFM_READ, &found, &cursor_));
    return file_ != nullptr;
  }

  // Zero after an error, since libFLAC puts silence in the place of damaged frames.
  int64_t ReadSome(float* samples, int64_t frames) {
    const int64_t count = sf_readf_float(file_.get(), samples, frames);
    position_ += count;
    return sf_error(file_.get()) == 0 ? count : 0;
  }

  // Decodes up to `frames`, and returns how many there were.
  int64_t Skip(int64_t frames) {
    const int64_t block = std::min<int64_t>(frames, 4096);
    std::vector<float> samples(block * info_.channels);
    int64_t done = 0;
    while (done < frames) {
      const int64_t wanted = std::min(block, frames - done);
      const int64_t count = ReadSome(samples.data(), wanted);
      done += count;
      if (count < wanted) break;
    }
    return done;
  }

  Status Damaged(const std::string& reason) const {
    return DataError("the ", format_, " file is truncated or damaged: ", reason);
  }

  Status Unreadable() const { return DecodingFailed(format_, position_, info_); }

  const char* format_;
  std::string copy_;
  AudioCursor cursor_;
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file_{nullptr, sf_close};
  AudioInfo info_;
  int64_t position_ = 0;
  bool can_seek_ = true;
  // Opus predicts from all that came before, so its decoder needs time to settle after a seek.
  int64_t run_up_frames_ = 0;
};

}  // namespace

StatusOr<std::unique_ptr<AudioDecoder>> OpenWav(std::string_view bytes) {
  HR_ASSIGN_OR_RETURN(const WavLayout layout, ReadWavLayout(bytes));
  if (layout.holds_mp3) return OpenMp3(bytes.substr(layout.data_offset, layout.data_bytes));
  auto decoder = std::make_unique<SndfileDecoder>("WAV", bytes);
  if (layout.has_zero_size) decoder->ReplaceSize(layout.data_offset - 4);
  HR_RETURN_IF_ERROR(decoder->Open());
  return decoder;
}

StatusOr<std::unique_ptr<AudioDecoder>> OpenFlac(std::string_view bytes, int64_t frames_max) {
  auto decoder = std::make_unique<SndfileDecoder>("FLAC", bytes);
  HR_RETURN_IF_ERROR(decoder->Open());
  HR_RETURN_IF_ERROR(decoder->SettleLength(frames_max));
  return decoder;
}

StatusOr<std::unique_ptr<AudioDecoder>> OpenOpus(std::string_view bytes) {
  auto decoder = std::make_unique<SndfileDecoder>("Ogg", bytes);
  HR_RETURN_IF_ERROR(decoder->Open());
  return decoder;
}

}  // namespace headrace
