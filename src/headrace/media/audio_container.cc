#include "headrace/media/audio_container.h"

#include <ogg/ogg.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "headrace/media/audio_decoder.h"
#include "headrace/media/file_signature.h"

namespace headrace {
namespace {

// Little-endian. What lies past the end counts as zeros.
template <typename T>
T ContainerNumber(std::string_view bytes, size_t offset) {
  T value = 0;
  if (offset < bytes.size()) bytes.copy(reinterpret_cast<char*>(&value), sizeof(T), offset);
  return value;
}

bool IsWavPlaceholder(uint32_t size) {
  // FFmpeg's, LAME's, arecord's and GStreamer's. Some writers subtract their header's size.
  for (const uint32_t largest : {0xffffffffU, 0x7fffffffU, 0x80000000U, 0x7fff0000U}) {
    if (size == largest || size == largest - 36 || size == largest - 44) return true;
  }
  constexpr uint32_t kOfSox = 0x7ffff000;  // It rounds this down to whole frames.
  return size <= kOfSox && size > kOfSox - 8 * kAudioChannelsMax;
}

// Fails unless it is that or a Vorbis header.
StatusOr<bool> IsOpusHeader(std::string_view packet) {
  if (packet.starts_with("OpusHead")) return true;
  if (packet.starts_with("\x01vorbis")) return false;
  const char* codec = HasAt(packet, 1, "FLAC")     ? "FLAC"
                      : HasAt(packet, 0, "Speex")  ? "Speex"
                      : HasAt(packet, 1, "theora") ? "Theora video"
                                                   : "an unknown codec";
  return DataError("Ogg with ", codec, " is not supported, only with Vorbis or Opus");
}

constexpr size_t kOggFixedHeaderBytes = 27;

bool OggChecksumMatches(std::string_view header, std::string_view body) {
  std::array<unsigned char, kOggFixedHeaderBytes + 255> copy;
  std::memcpy(copy.data(), header.data(), header.size());
  ogg_page page{copy.data(), static_cast<long>(header.size()),
                reinterpret_cast<unsigned char*>(const_cast<char*>(body.data())),
                static_cast<long>(body.size())};
  ogg_page_checksum_set(&page);  // It writes only to the header.
  return std::memcmp(copy.data(), header.data(), header.size()) == 0;
}

}  // namespace

StatusOr<WavLayout> ReadWavLayout(std::string_view bytes) {
  constexpr uint16_t kMp3Tag = 0x55;
  WavLayout layout;
  for (size_t chunk = 12; chunk + 8 <= bytes.size();) {
    const size_t body = chunk + 8;
    uint64_t size = ContainerNumber<uint32_t>(bytes, chunk + 4);
    if (HasAt(bytes, chunk, "fmt ") && body + 8 <= bytes.size()) {
      layout.holds_mp3 = ContainerNumber<uint16_t>(bytes, body) == kMp3Tag;
      HR_RETURN_IF_ERROR(CheckAudioFormat(ContainerNumber<uint32_t>(bytes, body + 4),
                                          ContainerNumber<uint16_t>(bytes, body + 2)));
    }
    if (!HasAt(bytes, chunk, "data")) {
      chunk = body + size + size % 2;
      continue;
    }
    const size_t rest = bytes.size() - body;
    if (bytes.starts_with("RF64")) {
      size = ContainerNumber<uint64_t>(bytes, 28);
    } else {
      // If the size of the whole is right, the zero is meant, and other chunks follow.
      layout.has_zero_size = size == 0 && ContainerNumber<uint32_t>(bytes, 4) != bytes.size() - 8;
      if (layout.has_zero_size || (size > rest && IsWavPlaceholder(size))) size = rest;
    }
    if (size > rest) {
      return DataError("the WAV file is truncated: its header claims ", size,
                       " bytes of sound, but it has ", rest);
    }
    layout.data_offset = body;
    layout.data_bytes = size;
    return layout;
  }
  return DataError("the WAV file is truncated or damaged: it has no data chunk");
}

Status OggLayout::CheckClaim(int64_t frames) const {
  constexpr int64_t kPacketFramesMax = 8192;
  if (frames <= packets * kPacketFramesMax) return {};
  return DataError("the Ogg file is damaged: it claims ", frames,
                   " samples, which its packets cannot hold");
}

StatusOr<OggLayout> ReadOggLayout(std::string_view bytes) {
  constexpr int64_t kPositionMax = int64_t{1} << 60;  // So that sums of them cannot overflow.
  constexpr uint8_t kLastPageFlag = 4;
  const auto several_streams = [] {
    return DataError("an Ogg file of several streams is not supported");
  };
  const auto serial = ContainerNumber<uint32_t>(bytes, 14);
  OggLayout layout;
  size_t offset = 0;
  for (uint32_t number = ContainerNumber<uint32_t>(bytes, 18);; ++number) {
    const std::string_view page = bytes.substr(offset);
    const size_t header_size = kOggFixedHeaderBytes + ContainerNumber<uint8_t>(page, 26);
    size_t body_size = 0;
    for (size_t i = kOggFixedHeaderBytes; i < header_size; ++i) {
      const auto segment = ContainerNumber<uint8_t>(page, i);
      body_size += segment;
      layout.packets += segment < 255;
    }
    if (header_size + body_size > page.size()) {
      return DataError("the Ogg file is truncated: it ends before the last page of its stream");
    }
    const std::string_view body = page.substr(header_size, body_size);
    const bool is_intact = OggChecksumMatches(page.substr(0, header_size), body);
    if (is_intact && ContainerNumber<uint32_t>(page, 14) != serial) return several_streams();
    if (!is_intact || !page.starts_with("OggS") || ContainerNumber<uint32_t>(page, 18) != number) {
      return DataError("the Ogg file is damaged in the page at byte ", offset);
    }
    if (offset == 0) {
      HR_ASSIGN_OR_RETURN(layout.is_opus, IsOpusHeader(body));
    }
    layout.pages.push_back(
        {page.substr(kOggFixedHeaderBytes, header_size - kOggFixedHeaderBytes), body,
         std::clamp(ContainerNumber<int64_t>(page, 6), -kPositionMax, kPositionMax)});
    offset += header_size + body_size;
    if (page[5] & kLastPageFlag) break;
  }
  if (HasAt(bytes, offset, "OggS")) return several_streams();
  layout.stream_bytes = offset;
  return layout;
}

}  // namespace headrace
