// log_mel: a sound to its log-mel spectrogram.
#include <algorithm>
#include <cmath>

#include "headrace/media/audio_decoder.h"
#include "headrace/media/audio_mel.h"
#include "headrace/stages/audio/arguments.h"

namespace headrace {
namespace {

constexpr int64_t kSpectrogramValuesMax = int64_t{1} << 30;

Status ReadMelFrames(const v1::LogMel& stage, MelSettings& mel) {
  using Window = MelSettings::Window;
  using Padding = MelSettings::Padding;
  constexpr int64_t kFftMax = 1 << 15;
  const int64_t n_fft = stage.has_n_fft() ? stage.n_fft() : mel.rate / 40;
  const int64_t hop = stage.has_hop_length() ? stage.hop_length() : mel.rate / 100;
  const int64_t window = stage.has_win_length() ? stage.win_length() : n_fft;
  HR_RETURN_IF_ERROR(CheckRange("n_fft", n_fft, 2, kFftMax));
  HR_RETURN_IF_ERROR(CheckRange("hop_length", hop, 1, kSampleRateMax));
  HR_RETURN_IF_ERROR(CheckRange("win_length", window, 2, n_fft));
  mel.n_fft = static_cast<int>(n_fft);
  mel.hop = static_cast<int>(hop);
  mel.window_length = static_cast<int>(window);
  HR_ASSIGN_OR_RETURN(mel.window, Choose<Window>("window", stage.window(),
                                                 {{"hann", Window::kHann},
                                                  {"hamming", Window::kHamming},
                                                  {"blackman", Window::kBlackman},
                                                  {"rectangular", Window::kRectangular}}));
  HR_ASSIGN_OR_RETURN(mel.padding, Choose<Padding>("pad_mode", stage.pad_mode(),
                                                   {{"reflect", Padding::kReflect},
                                                    {"constant", Padding::kZeros}}));
  if (!stage.center()) mel.padding = Padding::kNone;
  mel.is_power = stage.power() == 2;
  if (mel.is_power || stage.power() == 1) return {};
  return InvalidArgument("power must be 1 or 2, not ", stage.power());
}

Status ReadMelFilters(const v1::LogMel& stage, MelSettings& mel) {
  HR_RETURN_IF_ERROR(CheckRange("n_mels", stage.n_mels(), 1, 1024));
  mel.mels = static_cast<int>(stage.n_mels());
  const double nyquist = static_cast<double>(mel.rate) / 2;
  mel.f_min = stage.f_min();
  mel.f_max = stage.has_f_max() ? stage.f_max() : nyquist;
  HR_RETURN_IF_ERROR(CheckRange("f_max", mel.f_max, 1, nyquist));
  HR_RETURN_IF_ERROR(CheckRange("f_min", mel.f_min, 0, mel.f_max - 1));
  HR_ASSIGN_OR_RETURN(
      mel.is_htk, Choose<bool>("mel_scale", stage.mel_scale(), {{"slaney", false}, {"htk", true}}));
  mel.has_unit_area = stage.has_norm();
  if (!stage.has_norm() || stage.norm() == "slaney") return {};
  return InvalidArgument("norm must be 'slaney' or None, not ", Quoted(stage.norm()));
}

Status ReadMelLog(const v1::LogMel& stage, MelSettings& mel) {
  using Log = MelSettings::Log;
  mel.log = Log::kNone;
  if (stage.has_log()) {
    HR_ASSIGN_OR_RETURN(mel.log, Choose<Log>("log", stage.log(),
                                             {{"ln", Log::kNatural},
                                              {"log10", Log::kTen},
                                              {"db", Log::kDecibels},
                                              {"whisper", Log::kWhisper}}));
  }
  HR_RETURN_IF_ERROR(CheckRange("floor", stage.floor(), 1e-30, 1e30));
  HR_RETURN_IF_ERROR(CheckRange("offset", stage.offset(), 0, 1e30));
  mel.floor = static_cast<float>(stage.floor());
  mel.offset = static_cast<float>(stage.offset());
  if (!stage.has_top_db()) return {};
  if (mel.log != Log::kDecibels) return InvalidArgument("top_db needs log='db'");
  HR_RETURN_IF_ERROR(CheckRange("top_db", stage.top_db(), 0, 1000));
  mel.range = static_cast<float>(stage.top_db());
  return {};
}

StatusOr<MelSettings> MelSettingsOf(const v1::LogMel& stage) {
  MelSettings mel{.rate = stage.sample_rate(), .time_first = stage.time_first()};
  HR_RETURN_IF_ERROR(CheckRange("sample_rate", mel.rate, kSampleRateMin, kSampleRateMax));
  HR_RETURN_IF_ERROR(ReadMelFrames(stage, mel));
  HR_RETURN_IF_ERROR(ReadMelFilters(stage, mel));
  HR_RETURN_IF_ERROR(ReadMelLog(stage, mel));
  return mel;
}

class LogMelOp final : public FieldOp {
 public:
  LogMelOp(v1::LogMel stage, const MelSettings& mel) : stage_(std::move(stage)), plan_(mel) {}

  bool GivesOneSize() const override { return stage_.has_seconds(); }

  StatusOr<FieldResult> Apply(const Element& value, const FieldCall& call) const override {
    HR_ASSIGN_OR_RETURN(const Tensor input,
                        FloatArrayIn(value, 1, "a mono sound, as floats of [samples]", call));
    HR_RETURN_IF_ERROR(CheckRate(call.sample.value));
    const int64_t given = input.shape()[0];
    const int64_t length =
        stage_.has_seconds()
            ? std::llround(stage_.seconds() * static_cast<double>(stage_.sample_rate()))
            : given;
    const std::span<const float> sound(FloatsOf(input.data()), std::min(given, length));
    HR_RETURN_IF_ERROR(CheckSamples(sound));
    const int64_t frames = plan_.Frames(length);
    const int64_t mels = plan_.settings.mels;
    if (frames == 0) return DataError("the sound's ", length, " samples are too few for a frame");
    if (frames > kSpectrogramValuesMax / mels) {
      return DataError("its ", frames, " frames would be over ", kSpectrogramValuesMax, " values");
    }

    HR_ASSIGN_OR_RETURN(Buffer values, call.allocator.Allocate(frames * mels * sizeof(float)));
    ComputeLogMel(plan_, sound, length, FloatsOf(values));
    const Shape shape = stage_.time_first() ? Shape{frames, mels} : Shape{mels, frames};
    FieldResult result{Element(Tensor(DType::kFloat32, shape, std::move(values)))};
    if (const std::optional<Key> key = FieldOf(stage_.frames_into())) {
      auto real = static_cast<double>(given);
      if (const std::optional<Key> field = FieldOf(stage_.length())) {
        HR_ASSIGN_OR_RETURN(real, NumberInField(call.sample.value, *field, real));
      }
      result.others.emplace_back(*key, std::min(frames, plan_.RealFrames(std::llround(real))));
    }
    return result;
  }

 private:
  // A map may have dropped the field, and the user's word then holds.
  Status CheckRate(Element& sample) const {
    const std::optional<Key> field = FieldOf(stage_.rate());
    if (!field || !FindField(sample, field).ok()) return {};
    HR_ASSIGN_OR_RETURN(const double rate, NumberInField(sample, *field, kSampleRateMax));
    if (rate == static_cast<double>(stage_.sample_rate())) return {};
    return DataError("field ", DescribeKey(*field), " says that the sound has ", rate, " Hz, not ",
                     stage_.sample_rate(), "; give decode_audio() that sample_rate");
  }

  v1::LogMel stage_;
  MelPlan plan_;
};

Status CheckLogMel(const v1::Stage& stage) {
  const v1::LogMel& settings = stage.log_mel();
  HR_RETURN_IF_ERROR(MelSettingsOf(settings).status());
  if (settings.has_seconds()) {
    HR_RETURN_IF_ERROR(CheckRange("seconds", settings.seconds(), 0.001, kSoundSecondsMax));
  }
  return CheckNewField("frames_into", settings.frames_into(), settings);
}

StatusOr<std::unique_ptr<Transform>> MakeLogMel(StageSetup& setup) {
  const v1::LogMel& settings = setup.stage.log_mel();
  HR_ASSIGN_OR_RETURN(const MelSettings mel, MelSettingsOf(settings));
  return ApplyToField(std::make_unique<LogMelOp>(settings, mel), FieldOf(settings.field()),
                      FieldOf(settings.into()), setup);
}

const bool kLogMelRegistered =
    RegisterStage(v1::Stage::kLogMel, OneToOneKind("log_mel", CheckLogMel, MakeLogMel));

}  // namespace
}  // namespace headrace
