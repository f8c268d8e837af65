// Sound files, through the checks of their containers and the decoders.
#include <sndfile.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <memory>

#include "headrace/media/audio_segment.h"
#include "target.h"

namespace headrace::fuzz {
namespace {

bool RunAudio(uint8_t choice, std::string_view bytes) {
  const auto decoder = OpenAudio(bytes, 1 << 16);
  if (!decoder.ok()) return false;
  const AudioInfo& info = (*decoder)->info();
  Require(CheckAudioFormat(info.rate, info.channels).ok(), "an open file has a sane format");
  AudioSegment segment{.rate = choice & 1 ? 11025 : info.rate, .mono = (choice & 2) != 0};
  const int64_t frames = FramesAtRate(info, segment.rate);
  segment.start = std::min<int64_t>(frames, 1 << 18) * (choice >> 2) / 64;
  segment.frames = std::min<int64_t>(frames - segment.start, 1 << 12);
  std::vector<float> samples(segment.frames * (segment.mono ? 1 : info.channels), NAN);
  if (!ReadSegment(**decoder, segment, samples.data(), segment.frames).ok()) return false;
  Require(std::ranges::all_of(samples, [](float sample) { return std::isfinite(sample); }),
          "every sample of a segment is written, and is a number");
  return true;
}

std::string ToneFile(int format, int channels) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  Require(file != nullptr, "a temporary file can be made");
  SF_INFO info{.samplerate = 16000, .channels = channels, .format = format};
  SNDFILE* sound = sf_open_fd(fileno(file.get()), SFM_WRITE, &info, SF_FALSE);
  Require(sound != nullptr, "libsndfile writes the format");
  std::vector<float> tone(600 * channels);
  for (size_t i = 0; i < tone.size(); ++i) tone[i] = std::sin(static_cast<float>(i) / 9) / 2;
  sf_write_float(sound, tone.data(), std::ssize(tone));
  sf_close(sound);
  std::string bytes(1 << 16, '\0');
  Require(std::fseek(file.get(), 0, SEEK_SET) == 0, "the temporary file can be read");
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  return bytes;
}

std::vector<Input> AudioSeeds() {
  std::vector<Input> seeds;
  for (const int format :
       {SF_FORMAT_WAV | SF_FORMAT_PCM_16, SF_FORMAT_WAV | SF_FORMAT_IMA_ADPCM,
        SF_FORMAT_WAVEX | SF_FORMAT_FLOAT, SF_FORMAT_RF64 | SF_FORMAT_PCM_24,
        SF_FORMAT_FLAC | SF_FORMAT_PCM_16, SF_FORMAT_OGG | SF_FORMAT_VORBIS,
        SF_FORMAT_OGG | SF_FORMAT_OPUS, SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III}) {
    seeds.push_back({2, ToneFile(format, 1)});
    seeds.push_back({129, ToneFile(format, 2)});
  }
  return seeds;
}

}  // namespace

const Target kAudio{"audio", RunAudio, AudioSeeds};

}  // namespace headrace::fuzz
