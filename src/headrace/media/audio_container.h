// Checks that a WAV or Ogg file is whole. The decoders read what there is, and say nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "headrace/base/status.h"

namespace headrace {

struct WavLayout {
  size_t data_offset = 0;  // The data's size is in the four bytes before it.
  size_t data_bytes = 0;
  bool has_zero_size = false;  // As a placeholder, which libsndfile would take at its word.
  bool holds_mp3 = false;
};

// A file that was written to a pipe has a placeholder for its size. Its data reaches to its end.
StatusOr<WavLayout> ReadWavLayout(std::string_view bytes);

struct OggLayout {
  struct Page {
    std::string_view segments;  // Each one's size. A size below 255 ends a packet.
    std::string_view body;
    int64_t position = -1;  // In frames, after the last packet that ends here. Or -1, if none does.
  };

  // Fails if the packets could not hold that many frames.
  Status CheckClaim(int64_t frames) const;

  bool is_opus = false;     // Otherwise Vorbis.
  size_t stream_bytes = 0;  // A tag may follow.
  int64_t packets = 0;
  std::vector<Page> pages;
};

// Checks that the pages are one Vorbis or Opus stream, with its end, and match their checksums.
StatusOr<OggLayout> ReadOggLayout(std::string_view bytes);

}  // namespace headrace
