#include "headrace/media/audio_segment.h"

#include <soxr.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

namespace headrace {
namespace {

constexpr int64_t kSoundBlockFrames = 4096;

// Gives the frames from `first` to `last` in blocks, mixed if `mono`. Past the file is silence.
class SoundBlocks {
 public:
  SoundBlocks(AudioDecoder& decoder, bool mono, int64_t first, int64_t last)
      : decoder_(decoder),
        mono_(mono),
        next_(first),
        last_(last),
        samples_(kSoundBlockFrames * decoder.info().channels) {}

  const float* samples() const { return samples_.data(); }

  // Returns how many frames `samples` now has, which is zero at the end.
  StatusOr<int64_t> Next() {
    const int channels = decoder_.info().channels;
    const int64_t frames = std::min(kSoundBlockFrames, last_ - next_);
    const int64_t real = std::clamp<int64_t>(decoder_.info().frames - next_, 0, frames);
    const std::span<float> decoded(samples_.data(), real * channels);
    if (real > 0) HR_RETURN_IF_ERROR(decoder_.Read(decoded));
    HR_RETURN_IF_ERROR(CheckSamples(decoded));
    std::fill_n(samples_.begin() + real * channels, (frames - real) * channels, 0.0F);
    for (int64_t i = 0; mono_ && channels > 1 && i < frames; ++i) {
      const float* frame = &samples_[i * channels];
      samples_[i] = std::accumulate(frame + 1, frame + channels, *frame) / channels;
    }
    next_ += frames;
    return frames;
  }

 private:
  AudioDecoder& decoder_;
  bool mono_;
  int64_t next_;
  int64_t last_;
  std::vector<float> samples_;
};

struct SoundPlanes {
  void Append(const float* interleaved, int64_t frames) {
    if (channels == 1) std::memcpy(next, interleaved, frames * sizeof(float));
    for (int c = 0; channels > 1 && c < channels; ++c) {
      for (int64_t i = 0; i < frames; ++i) next[c * stride + i] = interleaved[i * channels + c];
    }
    next += frames;
  }

  float* next;
  int64_t stride;
  int channels;
};

using Soxr = std::unique_ptr<soxr, void (*)(soxr_t)>;

Soxr NewSoxr(int64_t from, int64_t to, int channels) {
  const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
  const soxr_runtime_spec_t one_thread = soxr_runtime_spec(1);
  return {soxr_create(from, to, channels, nullptr, nullptr, &quality, &one_thread), soxr_delete};
}

Status ResampleSegment(AudioDecoder& decoder, const AudioSegment& segment, SoundPlanes planes) {
  // The first resampler sets up soxr's global locks, so it must be made alone.
  [[maybe_unused]] static const bool is_set_up = NewSoxr(3, 2, 1) != nullptr;
  const int64_t from = decoder.info().rate;
  const int64_t to = segment.rate;
  // The filter reaches less far than this many frames of the lower rate, to either side.
  constexpr int64_t kFilterReach = 256;
  const int64_t margin = kFilterReach * std::max(from, to) / from;
  // Resampling starts where a frame of each rate falls at the same time, as at the file's start.
  const int64_t common = std::gcd(from, to);
  const int64_t periods = std::max<int64_t>(segment.start - margin, 0) / (to / common);
  const int64_t first = periods * (from / common);
  const int64_t end = segment.start + segment.frames;

  struct Input {
    SoundBlocks blocks;
    Status status;
  } input{{decoder, segment.mono, first, FramesAtRate({to, 1, end + margin}, from)}};
  const auto supply = [](void* user, soxr_in_t* samples, size_t) -> size_t {
    Input& source = *static_cast<Input*>(user);
    const StatusOr<int64_t> frames = source.blocks.Next();
    source.status.Update(frames.status());
    *samples = frames.ok() ? source.blocks.samples() : nullptr;
    return frames.value_or(0);
  };
  HR_RETURN_IF_ERROR(decoder.Seek(first));
  const Soxr resampler = NewSoxr(from, to, planes.channels);
  const auto failed = [&] { return DataError("cannot resample from ", from, " to ", to, " Hz"); };
  if (!resampler || soxr_set_input_fn(resampler.get(), supply, &input, 0)) return failed();

  std::vector<float> block(kSoundBlockFrames * planes.channels);
  for (int64_t next = periods * (to / common); next < end;) {
    const bool is_margin = next < segment.start;
    const int64_t frames = std::min(kSoundBlockFrames, (is_margin ? segment.start : end) - next);
    const size_t made = soxr_output(resampler.get(), block.data(), frames);
    HR_RETURN_IF_ERROR(input.status);
    if (made != static_cast<size_t>(frames)) return failed();
    if (!is_margin) planes.Append(block.data(), frames);
    next += frames;
  }
  return {};
}

}  // namespace

int64_t FramesAtRate(const AudioInfo& info, int64_t rate) {
  return info.frames / info.rate * rate +
         (info.frames % info.rate * rate + info.rate - 1) / info.rate;
}

Status ReadSegment(AudioDecoder& decoder, const AudioSegment& segment, float* result,
                   int64_t stride) {
  SoundPlanes planes{result, stride, segment.mono ? 1 : decoder.info().channels};
  if (segment.rate != decoder.info().rate) return ResampleSegment(decoder, segment, planes);
  HR_RETURN_IF_ERROR(decoder.Seek(segment.start));
  SoundBlocks blocks(decoder, segment.mono, segment.start, segment.start + segment.frames);
  while (true) {
    HR_ASSIGN_OR_RETURN(const int64_t frames, blocks.Next());
    if (frames == 0) return {};
    planes.Append(blocks.samples(), frames);
  }
}

Status CheckAudioFile(std::string_view bytes) {
  HR_ASSIGN_OR_RETURN(const auto decoder, OpenAudio(bytes, int64_t{1} << 32));
  HR_RETURN_IF_ERROR(decoder->Seek(0));
  SoundBlocks blocks(*decoder, false, 0, decoder->info().frames);
  StatusOr<int64_t> frames = blocks.Next();
  while (frames.value_or(0) > 0) frames = blocks.Next();
  return frames.status();
}

}  // namespace headrace
