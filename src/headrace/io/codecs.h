// The decoders of compressed data, each of which is one library's.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "headrace/base/status.h"

namespace headrace {

// Decodes the members of a file, each of which has its own header and checksum.
class Codec {
 public:
  virtual ~Codec() = default;
  virtual const char* name() const = 0;
  // Removes what it has used from the front of `input`, and what it has filled from `output`. True
  // at a member's end; the next call starts another. If it does nothing, `input` is too short.
  virtual StatusOr<bool> Decode(std::string_view& input, std::span<char>& output) = 0;
};

std::unique_ptr<Codec> MakeGzipCodec();
std::unique_ptr<Codec> MakeZlibCodec();
std::unique_ptr<Codec> MakeZstdCodec();
std::unique_ptr<Codec> MakeXzCodec();
std::unique_ptr<Codec> MakeBzip2Codec();

}  // namespace headrace
