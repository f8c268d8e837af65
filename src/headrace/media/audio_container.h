// Checks that a WAV or Ogg file is whole. libsndfile reads what there is of one, and says nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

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

// Checks that the pages are one Vorbis or Opus stream, with its end, and match their checksums.
// Returns the most frames that its packets could hold.
StatusOr<int64_t> CheckOggPages(std::string_view bytes);

}  // namespace headrace
