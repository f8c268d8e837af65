// What decode_video needs from a library of the host. See Function::LoadVideoDecoder.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "headrace/media/video_frame.h"
#include "headrace/tensor/element.h"

namespace headrace {

// An open video, for one thread. Its frames are numbered from 0 in the order that they are shown.
class Video {
 public:
  // Gets a frame's number and its samples, which last only for the call.
  using Sink = std::function<Status(int64_t number, const VideoFrame& frame)>;

  virtual ~Video() = default;
  // When each frame begins and then when the last one ends, in seconds from the first. There is at
  // least one frame. Valid until Decode.
  virtual std::span<const double> Times() const = 0;
  // Gives each of `numbers`, which ascend, to `sink`. False, at most once, if the file's index has
  // proved wrong. Times() is then corrected, and the caller must start again.
  virtual StatusOr<bool> Decode(std::span<const int64_t> numbers, const Sink& sink) = 0;
};

// Any thread may use it.
class VideoDecoder {
 public:
  virtual ~VideoDecoder() = default;
  // `file` is a file's bytes, or its path as text or as an object, and must outlive the result.
  // A DataError if it is no video, or is truncated, or a frame has more than `pixels_max`.
  virtual StatusOr<std::unique_ptr<Video>> Open(const Blob& file, int64_t pixels_max) const = 0;
};

}  // namespace headrace
