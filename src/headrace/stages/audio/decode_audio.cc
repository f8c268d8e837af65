// decode_audio: a sound file, or a segment of it, to float32.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "headrace/media/audio_segment.h"
#include "headrace/stages/audio/arguments.h"
#include "headrace/stages/field_values.h"
#include "headrace/stages/file_name.h"

namespace headrace {
namespace {

enum class IfShort { kError, kPad, kKeep };

StatusOr<IfShort> IfShortOf(const v1::DecodeAudio& settings) {
  return Choose<IfShort>(
      "if_short", settings.if_short(),
      {{"error", IfShort::kError}, {"pad", IfShort::kPad}, {"keep", IfShort::kKeep}});
}

// Hugging Face's audio columns hold a dict of "bytes" and "path".
StatusOr<std::string_view> SoundFileIn(const Element& value, bool is_field) {
  constexpr char kPathCure[] = "; to read paths, pass root='.' or the folder that they start in";
  const Element* file = &value;
  if (const Element* bytes = DictItem(value, "bytes"); bytes && (is_field || FileBytesOf(value))) {
    file = bytes;
    if (file->As<std::monostate>()) {
      return DataError("the sound has a path and no bytes", kPathCure);
    }
  }
  const auto* blob = file->As<Blob>();
  if (blob && blob->kind == Blob::Kind::kBytes) return blob->data.view();
  const char* cure = blob && blob->kind == Blob::Kind::kText ? kPathCure
                     : !is_field && value.As<Nest>() ? "; name its field in the first argument"
                                                     : "";
  return DataError("expected the bytes of a sound file, but got ", file->Describe(), cure);
}

class DecodeAudioOp final : public FieldOp {
 public:
  DecodeAudioOp(v1::DecodeAudio settings, IfShort if_short)
      : settings_(std::move(settings)), if_short_(if_short) {}

  bool GivesOneSize() const override {
    return settings_.has_seconds() && settings_.has_sample_rate() && if_short_ != IfShort::kKeep;
  }

  StatusOr<FieldResult> Apply(const Element& value, const FieldCall& call) const override {
    StatusOr<FieldResult> result = Decode(value, call);
    if (result.ok()) return result;
    return WithFileName(result.status(), value, call.sample.value);
  }

 private:
  StatusOr<FieldResult> Decode(const Element& value, const FieldCall& call) const {
    HR_ASSIGN_OR_RETURN(const std::string_view file,
                        SoundFileIn(value, FieldOf(settings_.field()).has_value()));
    HR_ASSIGN_OR_RETURN(const auto decoder, OpenAudio(file, settings_.max_samples()));
    const AudioInfo& info = decoder->info();
    HR_ASSIGN_OR_RETURN(AudioSegment segment, WantedSegment(info, call));
    HR_ASSIGN_OR_RETURN(const int64_t length, CutToFile(info, segment));
    const int64_t channels = segment.mono ? 1 : info.channels;
    if (length > settings_.max_samples() / channels) {
      return DataError("its ", Seconds(length, segment.rate), " would be ", length * channels,
                       " samples, which is more than max_samples=", settings_.max_samples());
    }

    HR_ASSIGN_OR_RETURN(Buffer samples, call.allocator.Allocate(channels * length * sizeof(float)));
    HR_RETURN_IF_ERROR(ReadSegment(*decoder, segment, FloatsOf(samples), length));
    for (int64_t c = 0; c < channels; ++c) {
      std::memset(FloatsOf(samples) + c * length + segment.frames, 0,
                  (length - segment.frames) * sizeof(float));
    }
    const Shape shape = segment.mono ? Shape{length} : Shape{channels, length};
    FieldResult result{Element(Tensor(DType::kFloat32, shape, std::move(samples)))};
    if (auto key = FieldOf(settings_.rate_into())) result.others.emplace_back(*key, segment.rate);
    if (auto key = FieldOf(settings_.length_into()))
      result.others.emplace_back(*key, segment.frames);
    return result;
  }

  static std::string Seconds(int64_t frames, int64_t rate) {
    return absl::StrCat(static_cast<double>(frames) / static_cast<double>(rate), " s");
  }

  // It may reach beyond the file.
  StatusOr<AudioSegment> WantedSegment(const AudioInfo& info, const FieldCall& call) const {
    AudioSegment segment{settings_.has_sample_rate() ? settings_.sample_rate() : info.rate,
                         settings_.mono()};
    const auto frames_in = [&](bool is_field, const std::string& field,
                               double seconds) -> StatusOr<int64_t> {
      if (is_field) {
        HR_ASSIGN_OR_RETURN(seconds, NumberInField(call.sample.value, field, kSoundSecondsMax));
      }
      return std::llround(seconds * static_cast<double>(segment.rate));
    };
    const int64_t total = FramesAtRate(info, segment.rate);
    HR_ASSIGN_OR_RETURN(segment.start, frames_in(settings_.has_start_field(),
                                                 settings_.start_field(), settings_.start()));
    if (segment.start >= total) {
      return DataError("the segment starts at ", Seconds(segment.start, segment.rate),
                       ", but the sound has only ", Seconds(info.frames, info.rate));
    }
    segment.frames = total - segment.start;
    if (settings_.has_seconds() || settings_.has_seconds_field()) {
      HR_ASSIGN_OR_RETURN(
          segment.frames,
          frames_in(settings_.has_seconds_field(), settings_.seconds_field(), settings_.seconds()));
      if (segment.frames == 0) return DataError("the segment is shorter than one sample");
    }
    if (settings_.random_start() && segment.frames < total) {
      segment.start = static_cast<int64_t>(Random(call.keys[0]).Below(total - segment.frames + 1));
    }
    return segment;
  }

  // Ends the segment where the file does. Returns the length of the result, with any padding.
  StatusOr<int64_t> CutToFile(const AudioInfo& info, AudioSegment& segment) const {
    const int64_t wanted = segment.frames;
    segment.frames = std::min(wanted, FramesAtRate(info, segment.rate) - segment.start);
    // Manifests round their times, often to hundredths of a second.
    const int64_t slack = settings_.has_seconds_field() ? segment.rate / 100 : 0;
    if (if_short_ == IfShort::kError && wanted - segment.frames > slack) {
      return DataError("the segment ends at ", Seconds(segment.start + wanted, segment.rate),
                       ", but the sound has only ", Seconds(info.frames, info.rate),
                       "; pass if_short='pad' or 'keep' to accept it");
    }
    return if_short_ == IfShort::kPad ? wanted : segment.frames;
  }

  v1::DecodeAudio settings_;
  IfShort if_short_;
};

Status CheckDecodeAudio(const v1::Stage& stage) {
  const v1::DecodeAudio& settings = stage.decode_audio();
  if (settings.has_sample_rate()) {
    HR_RETURN_IF_ERROR(
        CheckRange("sample_rate", settings.sample_rate(), kSampleRateMin, kSampleRateMax));
  } else if (!FieldOf(settings.rate_into())) {
    return InvalidArgument(
        "give a sample_rate, such as 16000, since files' rates may differ and only a dict has room "
        "for a field with each one's own");
  }
  HR_RETURN_IF_ERROR(CheckNewField("rate_into", settings.rate_into(), settings));
  HR_RETURN_IF_ERROR(CheckNewField("length_into", settings.length_into(), settings));
  HR_RETURN_IF_ERROR(CheckRange("start", settings.start(), 0, kSoundSecondsMax));
  if (settings.has_seconds()) {
    HR_RETURN_IF_ERROR(CheckRange("seconds", settings.seconds(), 0.001, kSoundSecondsMax));
  }
  HR_ASSIGN_OR_RETURN(const IfShort if_short, IfShortOf(settings));
  if (!settings.has_seconds() && !settings.has_seconds_field()) {
    if (settings.random_start()) return InvalidArgument("start='random' needs seconds");
    if (if_short == IfShort::kPad) return InvalidArgument("if_short='pad' needs seconds");
  }
  return CheckRange("max_samples", settings.max_samples(), 1, int64_t{1} << 40);
}

StatusOr<std::unique_ptr<Transform>> MakeDecodeAudio(StageSetup& setup) {
  const v1::DecodeAudio& settings = setup.stage.decode_audio();
  HR_ASSIGN_OR_RETURN(const IfShort if_short, IfShortOf(settings));
  return ApplyToField(std::make_unique<DecodeAudioOp>(settings, if_short),
                      FieldOf(settings.field()), FieldOf(settings.into()), setup);
}

const bool kDecodeAudioRegistered = RegisterStage(
    v1::Stage::kDecodeAudio, OneToOneKind("decode_audio", CheckDecodeAudio, MakeDecodeAudio));

}  // namespace
}  // namespace headrace
