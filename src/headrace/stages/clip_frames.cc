#include "headrace/stages/clip_frames.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace headrace {
namespace {

constexpr char kShortVideoAdvice[] = "; too_short=\"repeat_last\" or \"loop\" accepts such videos";

class VideoTimeline {
 public:
  explicit VideoTimeline(std::span<const double> times)
      : times_(times),
        slack_seconds_(std::min(1e-3, seconds() / static_cast<double>(frames()) / 4)) {}

  int64_t frames() const { return std::ssize(times_) - 1; }
  double seconds() const { return times_.back(); }
  double TimeOf(int64_t frame) const { return times_[frame]; }
  // The frame that is on show then, or frames() after the end.
  int64_t FrameAt(double time) const {
    return std::ranges::upper_bound(times_, time + slack_seconds_) - times_.begin() - 1;
  }
  int64_t LoopedFrameAt(double time) const {
    return FrameAt(std::fmod(time, seconds())) % frames();
  }
  std::string Describe() const {
    return absl::StrCat("the video has ", frames(), " frames (", seconds(), " s)");
  }

 private:
  std::span<const double> times_;
  double slack_seconds_;  // Some containers round times to milliseconds.
};

// The clip's frame `i`, which may be past the video's end unless it `loops`.
int64_t ClipFrame(const v1::DecodeVideo& settings, const VideoTimeline& video, int64_t first,
                  int64_t i, bool loops) {
  if (settings.has_fps()) {
    const double time = video.TimeOf(first) + static_cast<double>(i) / settings.fps();
    if (i == 0) return first;
    return loops ? video.LoopedFrameAt(time) : video.FrameAt(time);
  }
  const int64_t frame = first + i * (settings.has_stride() ? settings.stride() : 1);
  return loops ? frame % video.frames() : frame;
}

std::vector<int64_t> SpreadFrames(const v1::DecodeVideo& settings, int64_t total, Random& random) {
  const int64_t parts = settings.frames();
  std::vector<int64_t> numbers;
  for (int64_t i = 0; i < parts; ++i) {
    const int64_t begin = i * total / parts;
    const int64_t length = (i + 1) * total / parts - begin;
    numbers.push_back(begin + (settings.has_random_start()
                                   ? static_cast<int64_t>(random.Below(length))
                                   : length / 2));
  }
  return numbers;
}

StatusOr<int64_t> FirstClipFrame(const v1::DecodeVideo& settings, const VideoTimeline& video,
                                 std::optional<double> start, Random& random) {
  if (start) {
    const bool in_seconds = settings.start_in_seconds();
    const double first = in_seconds ? static_cast<double>(video.FrameAt(*start)) : *start;
    if (first < static_cast<double>(video.frames())) return static_cast<int64_t>(first);
    return DataError("the clip starts at ", in_seconds ? "second " : "frame ", *start, ", but ",
                     video.Describe());
  }
  const auto fits = [&](int64_t first) {
    return ClipFrame(settings, video, first, settings.frames() - 1, false) < video.frames();
  };
  const auto all = std::views::iota(int64_t{0}, video.frames());
  const auto choices = static_cast<int64_t>(std::ranges::partition_point(all, fits) - all.begin());
  if (choices == 0) return 0;
  return settings.has_random_start() ? static_cast<int64_t>(random.Below(choices))
                                     : (choices - 1) / 2;
}

std::string DescribeClip(const v1::DecodeVideo& settings, int64_t first) {
  std::string text = absl::StrCat("a clip of ", settings.frames(), " frames");
  if (settings.stride() > 1) absl::StrAppend(&text, " with stride ", settings.stride());
  if (settings.has_fps()) absl::StrAppend(&text, " at ", settings.fps(), " fps");
  if (first > 0) absl::StrAppend(&text, " from frame ", first);
  return text;
}

}  // namespace

StatusOr<std::vector<int64_t>> ChooseClipFrames(const v1::DecodeVideo& settings,
                                                std::span<const double> times,
                                                std::optional<double> start, Random random) {
  const VideoTimeline video(times);
  if (settings.has_spread() && settings.frames() <= video.frames()) {
    return SpreadFrames(settings, video.frames(), random);
  }
  HR_ASSIGN_OR_RETURN(const int64_t first, FirstClipFrame(settings, video, start, random));
  const bool loops = settings.too_short() == v1::DecodeVideo::LOOP;
  std::vector<int64_t> numbers;
  for (int64_t i = 0; i < settings.frames(); ++i) {
    const int64_t number = ClipFrame(settings, video, first, i, loops);
    if (number >= video.frames() && settings.too_short() == v1::DecodeVideo::ERROR) {
      return DataError(DescribeClip(settings, first), " does not fit: ", video.Describe(),
                       kShortVideoAdvice);
    }
    numbers.push_back(std::min(number, video.frames() - 1));
  }
  return numbers;
}

}  // namespace headrace
