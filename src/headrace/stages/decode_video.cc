// decode_video: a video file to a clip of RGB frames, with a decoder of the host.
#include <algorithm>
#include <cmath>

#include "headrace/media/video_decoder.h"
#include "headrace/pipeline/stage_times.h"
#include "headrace/stages/clip_frames.h"
#include "headrace/stages/field_op.h"
#include "headrace/stages/field_values.h"
#include "headrace/stages/file_name.h"

namespace headrace {
namespace {

constexpr char kDecodeVideoName[] = "decode_video";
constexpr int64_t kClipFramesMax = 1 << 20;
constexpr int64_t kClipStrideMax = 1 << 30;
constexpr int64_t kClipPixelsMax = int64_t{1} << 40;

// A file's bytes, or its path.
StatusOr<Blob> VideoFileIn(const Element& value, bool is_batch) {
  if (const auto* blob = value.As<Blob>()) return *blob;
  for (const char* name : {"bytes", "path"}) {
    const Element* item = DictItem(value, name);
    if (const Blob* blob = item ? item->As<Blob>() : nullptr) return *blob;
  }
  const auto* tensor = value.As<Tensor>();
  if (tensor && IsString(tensor->dtype()) && tensor->shape().empty()) {
    return Blob{tensor->dtype() == DType::kText ? Blob::Kind::kText : Blob::Kind::kBytes,
                Buffer::CopyOf(tensor->strings()[0])};
  }
  return DataError("expected a video's bytes or path, but got ", value.Describe(),
                   is_batch ? "; decode_video() comes before batch()" : "");
}

bool IsClipStart(double start, const v1::DecodeVideo& settings) {
  return start >= 0 && std::isfinite(start) &&
         (settings.start_in_seconds() || start == std::floor(start));
}

const char* DescribeClipStarts(const v1::DecodeVideo& settings) {
  return settings.start_in_seconds()
             ? "a number of seconds from 0 on"
             : "a frame's number from 0 on (for seconds, pass start_unit=\"seconds\")";
}

// A clip that is being decoded. Its memory is allocated when the first frame tells its size.
class ClipWriter {
 public:
  ClipWriter(std::span<const int64_t> numbers, int64_t frame_pixels_max, Allocator& allocator)
      : numbers_(numbers), frame_pixels_max_(frame_pixels_max), allocator_(allocator) {}

  Status Write(int64_t number, const VideoFrame& frame) {
    const ImageSize size = UprightSize(frame);
    if (!data_.owner()) HR_RETURN_IF_ERROR(Allocate(size));
    if (size != size_) {
      return DataError("its size changes from ", size_.width, " by ", size_.height, " to ",
                       size.width, " by ", size.height, ", by frame ", number);
    }
    const size_t bytes = PackedBytes(size);
    std::string_view converted;
    for (size_t i = 0; i < numbers_.size(); ++i) {
      if (numbers_[i] != number) continue;
      char* place = data_.data() + i * bytes;
      if (converted.empty()) {
        HR_RETURN_IF_ERROR(ConvertToRgb(frame, reinterpret_cast<uint8_t*>(place)));
        converted = {place, bytes};
      } else {
        CopyBytes(converted, place);
      }
    }
    return {};
  }

  Tensor Finish() && {
    return {DType::kUint8, {std::ssize(numbers_), size_.height, size_.width, 3}, std::move(data_)};
  }

 private:
  Status Allocate(const ImageSize& size) {
    if (int64_t{size.height} * size.width > frame_pixels_max_) {
      return DataError("its frames are ", size.width, " by ", size.height,
                       ", so the clip would have more than max_pixels");
    }
    size_ = size;
    HR_ASSIGN_OR_RETURN(data_, allocator_.Allocate(numbers_.size() * PackedBytes(size)));
    return {};
  }

  std::span<const int64_t> numbers_;
  int64_t frame_pixels_max_;
  Allocator& allocator_;
  ImageSize size_;
  Buffer data_;
};

class DecodeVideoOp final : public FieldOp {
 public:
  DecodeVideoOp(v1::DecodeVideo settings, std::shared_ptr<const VideoDecoder> decoder)
      : settings_(std::move(settings)), decoder_(std::move(decoder)) {}

  StatusOr<FieldResult> Apply(const Element& value, const FieldCall& call) const override {
    HR_ASSIGN_OR_RETURN(const Blob file, VideoFileIn(value, call.sample.is_batch));
    StatusOr<FieldResult> result = Decode(file, call);
    if (result.ok()) return result;
    return WithFileName(result.status(), value, call.sample.value);
  }

 private:
  StatusOr<FieldResult> Decode(const Blob& file, const FieldCall& call) const {
    HR_ASSIGN_OR_RETURN(const std::optional<double> start, GivenStart(call));
    const int64_t frame_pixels_max = settings_.pixels_max() / settings_.frames();
    HR_ASSIGN_OR_RETURN(const auto video, decoder_->Open(file, frame_pixels_max));
    for (;;) {
      HR_ASSIGN_OR_RETURN(const std::vector<int64_t> numbers,
                          ChooseClipFrames(settings_, video->Times(), start, Random(call.keys[0])));
      std::vector<int64_t> distinct = numbers;
      std::ranges::sort(distinct);
      distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
      ClipWriter clip(numbers, frame_pixels_max, call.allocator);
      const auto write = [&](int64_t n, const VideoFrame& frame) { return clip.Write(n, frame); };
      HR_ASSIGN_OR_RETURN(const bool is_complete, video->Decode(distinct, write));
      if (!is_complete) continue;
      FieldResult result{Element(std::move(clip).Finish())};
      if (const std::optional<Key> key = FieldOf(settings_.indices_into())) {
        Buffer data = Buffer::CopyOf(
            {reinterpret_cast<const char*>(numbers.data()), std::span(numbers).size_bytes()});
        result.others.emplace_back(*key,
                                   Tensor(DType::kInt64, {settings_.frames()}, std::move(data)));
      }
      return result;
    }
  }

  StatusOr<std::optional<double>> GivenStart(const FieldCall& call) const {
    if (settings_.has_given_start()) return settings_.given_start();
    if (!settings_.has_start_field()) return std::nullopt;
    HR_ASSIGN_OR_RETURN(const Element* value,
                        FindField(call.sample.value, FieldOf(settings_.start_field())));
    const std::optional<double> start = NumberIn(*value);
    if (!start)
      return DataError("the clip's start is ", value->Describe(), ", but must be a number");
    if (IsClipStart(*start, settings_)) return start;
    return DataError("the clip's start is ", *start, ", but must be ",
                     DescribeClipStarts(settings_));
  }

  v1::DecodeVideo settings_;
  std::shared_ptr<const VideoDecoder> decoder_;
};

// Runs the image stages that follow on each clip as soon as it is decoded. A thread then holds one
// clip of the full size, and not a batch of them: 16 frames of 1080p take 100 MB.
class DecodeVideoTransform final : public Transform {
 public:
  DecodeVideoTransform(std::unique_ptr<Transform> decode, const StageSetup& setup) : setup_(setup) {
    steps_.push_back(std::move(decode));
  }

  bool Fuse(const PlannedStage& next) override {
    if (!next.stage.has_image() || !next.kind->transform) return false;
    if (steps_.back()->Fuse(next)) return true;
    static_cast<PlannedStage&>(setup_) = next;
    auto step = next.kind->transform(setup_);
    if (!step.ok()) return false;  // The stage is then built apart, which reports the error.
    steps_.push_back(*std::move(step));
    return true;
  }

  Status Apply(std::span<Sample> samples, const Context& context) const override {
    // Only this thread may touch a host's value.
    for (Sample& sample : samples) {
      HR_RETURN_IF_ERROR(Attempt(sample, context, [&] {
        return setup_.describer.Materialize(sample, kDecodeVideoName, context.scratch);
      }));
    }
    return Stopwatch::ParallelFor(context.threads, samples.size(), [&](size_t i) -> Status {
      for (const auto& step : steps_) {
        HR_RETURN_IF_ERROR(step->Apply(samples.subspan(i, 1), context));
      }
      return {};
    });
  }

 private:
  StageSetup setup_;  // Once the program is built, only its describer is valid.
  std::vector<std::unique_ptr<Transform>> steps_;
};

Status CheckDecodeVideo(const v1::Stage& stage) {
  const v1::DecodeVideo& settings = stage.decode_video();
  HR_RETURN_IF_ERROR(CheckRange("frames", settings.frames(), 1, kClipFramesMax));
  HR_RETURN_IF_ERROR(CheckRange("max_pixels", settings.pixels_max(), 1, kClipPixelsMax));
  if (settings.has_stride()) {
    HR_RETURN_IF_ERROR(CheckRange("stride", settings.stride(), 1, kClipStrideMax));
  }
  if (settings.has_fps() && !(settings.fps() >= 1e-6 && settings.fps() <= 1e6)) {
    return InvalidArgument("fps must be from 1e-06 to 1e+06, not ", settings.fps());
  }
  if (settings.has_given_start() && !IsClipStart(settings.given_start(), settings)) {
    return InvalidArgument("start must be ", DescribeClipStarts(settings), ", not ",
                           settings.given_start());
  }
  if (settings.has_spread() && (settings.has_given_start() || settings.has_start_field())) {
    return InvalidArgument("with spread, start must be \"random\" or \"middle\"");
  }
  const std::optional<Key> indices = FieldOf(settings.indices_into());
  const std::optional<Key> clip = ResultFieldOf(settings);
  if (indices && (!clip || indices == clip)) {
    return InvalidArgument("indices_into needs the clip to be in another field; see into");
  }
  return {};
}

StatusOr<std::unique_ptr<Transform>> MakeDecodeVideo(StageSetup& setup) {
  const v1::DecodeVideo& settings = setup.stage.decode_video();
  HR_ASSIGN_OR_RETURN(const auto function, setup.FunctionAt(settings.function()));
  auto decoder = function->LoadVideoDecoder();
  if (!decoder.ok()) return WithContext(decoder.status(), "decode_video cannot load PyAV");
  auto decode = ApplyToField(std::make_unique<DecodeVideoOp>(settings, *std::move(decoder)),
                             FieldOf(settings.field()), FieldOf(settings.into()), setup);
  return std::make_unique<DecodeVideoTransform>(std::move(decode), setup);
}

const bool kDecodeVideoRegistered = RegisterStage(
    v1::Stage::kDecodeVideo, OneToOneKind(kDecodeVideoName, CheckDecodeVideo, MakeDecodeVideo));

}  // namespace
}  // namespace headrace
