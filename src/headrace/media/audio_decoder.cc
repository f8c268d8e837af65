#include "headrace/media/audio_decoder.h"

#include <algorithm>
#include <cmath>

#include "headrace/media/audio_container.h"
#include "headrace/media/file_signature.h"

namespace headrace {
namespace {

// Of the MPEG frame that starts here: 1 for layer 3, 2 for layer 2, 0 for AAC. Otherwise -1.
int MpegLayerBits(std::string_view bytes) {
  if (bytes.size() < 2 || bytes[0] != '\xff' || (bytes[1] & 0xe0) != 0xe0) return -1;
  return bytes[1] >> 1 & 3;
}

const char* UnsupportedAudioFormat(std::string_view bytes) {
  if (HasAt(bytes, 4, "ftyp")) return "M4A or MP4";
  if (MpegLayerBits(bytes) == 0) return "AAC";
  if (bytes.starts_with("\x1a\x45\xdf\xa3")) return "WebM or Matroska";
  if (bytes.starts_with("\x30\x26\xb2\x75")) return "WMA";
  if (bytes.starts_with("FORM") && HasAt(bytes, 8, "AIF")) return "AIFF";
  if (bytes.starts_with("NIST_1A")) return "NIST SPHERE";
  if (bytes.starts_with("RIFX")) return "big-endian WAV";
  if (bytes.starts_with("riff")) return "Wave64";
  if (bytes.starts_with("#!AMR")) return "AMR";
  if (bytes.starts_with(".snd")) return "Sun AU";
  if (bytes.starts_with("caff")) return "CAF";
  if (bytes.starts_with("wvpk")) return "WavPack";
  if (bytes.starts_with("MThd")) return "MIDI";
  return nullptr;
}

// Tagging programs put ID3 tags before files of any format, and sometimes zeros after them.
StatusOr<std::string_view> AfterId3Tags(std::string_view bytes) {
  constexpr size_t kHeaderBytes = 10;
  while (bytes.starts_with("ID3")) {
    size_t size = 0;
    if (bytes.size() >= kHeaderBytes) {
      for (const char digit : bytes.substr(6, 4)) size = size << 7 | (digit & 0x7f);
      if (bytes[5] & 0x10) size += kHeaderBytes;  // A footer.
    }
    const size_t next = bytes.find_first_not_of('\0', kHeaderBytes + size);
    if (next == std::string_view::npos) {
      return DataError("the file is truncated: it has an ID3 tag and no sound");
    }
    bytes.remove_prefix(next);
  }
  return bytes;
}

StatusOr<std::unique_ptr<AudioDecoder>> OpenOgg(std::string_view bytes) {
  HR_ASSIGN_OR_RETURN(const OggLayout layout, ReadOggLayout(bytes));
  if (!layout.is_opus) return OpenVorbis(layout);
  HR_ASSIGN_OR_RETURN(auto decoder, OpenOpus(bytes.substr(0, layout.stream_bytes)));
  HR_RETURN_IF_ERROR(layout.CheckClaim(decoder->info().frames));
  return decoder;
}

StatusOr<std::unique_ptr<AudioDecoder>> OpenByContent(std::string_view file, int64_t frames_max) {
  HR_ASSIGN_OR_RETURN(const std::string_view bytes, AfterId3Tags(file));
  if ((bytes.starts_with("RIFF") || bytes.starts_with("RF64")) && HasAt(bytes, 8, "WAVE")) {
    return OpenWav(bytes);
  }
  if (bytes.starts_with("fLaC")) return OpenFlac(bytes, frames_max);
  if (bytes.starts_with("OggS")) return OpenOgg(bytes);
  const char* format = UnsupportedAudioFormat(bytes);
  const int layer = MpegLayerBits(bytes);  // Layer 1 would match the mark of UTF-16 text.
  if (layer == 1 || layer == 2 || (!format && bytes.size() < file.size())) return OpenMp3(bytes);
  return UnreadableFile(bytes, format, "WAV, FLAC, Ogg Vorbis, Ogg Opus or MP3");
}

}  // namespace

StatusOr<std::unique_ptr<AudioDecoder>> OpenAudio(std::string_view bytes, int64_t frames_max) {
  HR_ASSIGN_OR_RETURN(std::unique_ptr<AudioDecoder> decoder, OpenByContent(bytes, frames_max));
  if (decoder->info().frames <= 0) return DataError("the file is empty: it has no samples");
  return decoder;
}

Status CheckAudioFormat(int64_t rate, int64_t channels) {
  if (rate < kSampleRateMin || rate > kSampleRateMax) {
    return DataError("its header claims a rate of ", rate, " Hz, which is not from ",
                     kSampleRateMin, " to ", kSampleRateMax);
  }
  if (channels >= 1 && channels <= kAudioChannelsMax) return {};
  return DataError("its header claims ", channels, " channels, which is not from 1 to ",
                   kAudioChannelsMax);
}

Status DecodingFailed(const char* format, int64_t frame, const AudioInfo& info) {
  return DataError("the ", format, " file is truncated or damaged: decoding failed near sample ",
                   frame, " of ", info.frames);
}

Status CheckSamples(std::span<const float> samples) {
  const auto is_bad = [](float sample) { return !(std::abs(sample) <= 1e12F); };
  constexpr size_t kRun = 64;  // The compiler vectorises a loop of a fixed length.
  for (; samples.size() >= kRun; samples = samples.subspan(kRun)) {
    int bad = 0;
    for (size_t i = 0; i < kRun; ++i) bad += is_bad(samples[i]);
    if (bad > 0) break;
  }
  const auto bad = std::ranges::find_if(samples, is_bad);
  if (bad == samples.end()) return {};
  if (std::isnan(*bad)) return DataError("the sound has a sample that is NaN");
  return DataError("the sound has a sample of ", *bad, ", where full scale is 1");
}

}  // namespace headrace
