// The parsers that `make fuzz` feeds.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::fuzz {

// In a file, the choice is the first byte.
struct Input {
  uint8_t choice = 0;  // Among a target's formats or options.
  std::string bytes;
};

struct Target {
  std::string_view name;
  // Whether the parser accepted the bytes. A fault ends the process.
  bool (*run)(uint8_t choice, std::string_view bytes);
  // Inputs that are all accepted.
  std::vector<Input> (*seeds)();
  bool takes_protobuf = false;
};

extern const Target kBinaryRecords, kTextRecords, kExample, kImage, kJpegScan, kCheckpoint, kTensor,
    kTensorMessage, kGraph, kImporter, kFrames, kHandshake, kNames, kState, kTokens, kMds;

extern const Target kOtherImage, kMask, kIndex, kJsonRecords, kCacheBlock, kArrow, kAudio;

inline constexpr const Target* kTargets[] = {
    &kBinaryRecords, &kTextRecords, &kExample,       &kImage, &kOtherImage,  &kJpegScan,
    &kCheckpoint,    &kTensor,      &kTensorMessage, &kGraph, &kImporter,    &kFrames,
    &kHandshake,     &kNames,       &kState,         &kIndex, &kJsonRecords, &kTokens,
    &kMds,           &kCacheBlock,  &kArrow,         &kAudio, &kMask};

inline void Require(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "This does not hold: %s\n", property);
  std::abort();
}

}  // namespace headrace::fuzz
