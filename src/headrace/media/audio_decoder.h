// Sound files to float samples. A frame here is one sample of each channel.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "headrace/base/status.h"

namespace headrace {

inline constexpr int64_t kSampleRateMin = 1000;
inline constexpr int64_t kSampleRateMax = 768000;
inline constexpr int kAudioChannelsMax = 64;

struct AudioInfo {
  int64_t rate = 0;
  int channels = 0;
  int64_t frames = 0;
};

// Reads one file, whose bytes must outlive it. For one thread. All faults are DataErrors, and after
// one the decoder is of no more use.
class AudioDecoder {
 public:
  virtual ~AudioDecoder() = default;
  virtual const AudioInfo& info() const = 0;
  // To a frame of the file. It comes before the first Read.
  virtual Status Seek(int64_t frame) = 0;
  // Fills all of `samples` with the next frames, of which the file must have enough.
  virtual Status Read(std::span<float> samples) = 0;
};

// Tells the format by content. Refuses a file that is truncated, has no frames, or has a rate or
// channels beyond the limits above. A FLAC file that does not state its length is decoded to find
// it, and is refused if it has more than `frames_max`.
StatusOr<std::unique_ptr<AudioDecoder>> OpenAudio(std::string_view bytes, int64_t frames_max);

// Fails if a sample is not a number, or is so large that its power would not be one.
Status CheckSamples(std::span<const float> samples);

// The rest is for OpenAudio and the decoders.
struct OggLayout;
StatusOr<std::unique_ptr<AudioDecoder>> OpenWav(std::string_view bytes);
StatusOr<std::unique_ptr<AudioDecoder>> OpenFlac(std::string_view bytes, int64_t frames_max);
StatusOr<std::unique_ptr<AudioDecoder>> OpenVorbis(const OggLayout& layout);
StatusOr<std::unique_ptr<AudioDecoder>> OpenOpus(std::string_view bytes);
StatusOr<std::unique_ptr<AudioDecoder>> OpenMp3(std::string_view bytes);
Status CheckAudioFormat(int64_t rate, int64_t channels);
Status DecodingFailed(const char* format, int64_t frame, const AudioInfo& info);

}  // namespace headrace
