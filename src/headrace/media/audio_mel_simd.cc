// Each lane of a vector holds another frame, so the FFT needs no shuffles, and a frame gets the
// same operations at any vector width. CMake forbids fused multiply-adds in this file.
#include <algorithm>
#include <cstring>
#include <limits>
#include <numbers>

#include "headrace/base/buffer.h"
#include "headrace/media/audio_mel.h"
#include "headrace/media/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/media/audio_mel_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kF32;
constexpr hn::ScalableTag<int32_t> kI32;
constexpr int64_t kLanes = hn::MaxLanes(kF32);
using F32 = decltype(hn::Zero(kF32));
using Log = MelSettings::Log;

HWY_INLINE F32 All(float value) { return hn::Set(kF32, value); }

struct Complex {
  F32 re;
  F32 im;
};

HWY_INLINE Complex Plus(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
HWY_INLINE Complex Minus(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
HWY_INLINE Complex Scaled(Complex a, float x) { return {a.re * All(x), a.im * All(x)}; }
HWY_INLINE Complex TimesI(Complex a) { return {hn::Neg(a.im), a.re}; }
HWY_INLINE Complex Times(Complex a, std::complex<float> b) {
  return Plus(Scaled(a, b.real()), Scaled(TimesI(a), b.imag()));
}
HWY_INLINE Complex Get(const float* array, int64_t i) {
  return {hn::Load(kF32, array + 2 * i * kLanes), hn::Load(kF32, array + (2 * i + 1) * kLanes)};
}
HWY_INLINE void Put(Complex value, float* array, int64_t i) {
  hn::Store(value.re, kF32, array + 2 * i * kLanes);
  hn::Store(value.im, kF32, array + (2 * i + 1) * kLanes);
}

// One pass of Stockham's FFT. `done` is the product of the earlier radices. kRadix is `any_radix`,
// or zero for an odd one that has no unrolled code.
template <int kRadix>
void FftPass(const MelPlan& plan, int any_radix, int64_t done, const float* HWY_RESTRICT from,
             float* HWY_RESTRICT to) {
  const int radix = kRadix ? kRadix : any_radix;
  const int64_t apart = plan.fft_size / radix;
  const int64_t root_step = plan.settings.n_fft / plan.fft_size;
  const std::complex<float>* roots = plan.roots.data();
  for (int64_t group = 0; group < apart; group += done) {
    for (int64_t i = 0; i < done; ++i) {
      const auto in = [&](int j) HWY_ATTR { return Get(from, group + i + j * apart); };
      const auto out = [&](int k, Complex value) HWY_ATTR {
        if (k > 0 && group > 0) value = Times(value, roots[group * k * root_step]);
        Put(value, to, group * radix + i + k * done);
      };
      if constexpr (kRadix == 2) {
        out(0, Plus(in(0), in(1)));
        out(1, Minus(in(0), in(1)));
      } else if constexpr (kRadix == 4) {
        const Complex even = Plus(in(0), in(2));
        const Complex odd = Plus(in(1), in(3));
        const Complex real = Minus(in(0), in(2));
        const Complex turned = TimesI(Minus(in(1), in(3)));
        out(0, Plus(even, odd));
        out(1, Minus(real, turned));
        out(2, Minus(even, odd));
        out(3, Plus(real, turned));
      } else {
        Complex total = in(0);
        HWY_UNROLL(2)
        for (int k = 1; k <= radix / 2; ++k) {
          total = Plus(total, Plus(in(k), in(radix - k)));
          Complex cosines = in(0);
          Complex sines{All(0), All(0)};
          HWY_UNROLL(2)
          for (int j = 1; j <= radix / 2; ++j) {
            const std::complex<float> root = roots[j * k % radix * apart * root_step];
            cosines = Plus(cosines, Scaled(Plus(in(j), in(radix - j)), root.real()));
            sines = Plus(sines, Scaled(Minus(in(j), in(radix - j)), root.imag()));
          }
          out(k, Plus(cosines, TimesI(sines)));
          out(radix - k, Minus(cosines, TimesI(sines)));
        }
        out(0, total);
      }
    }
  }
}

// Replaces the windowed frames in `data` with the power or magnitude of each bin. The two pointers
// may change places.
void Spectrum(const MelPlan& plan, float*& data, float*& spare) {
  int64_t done = 1;
  for (const int radix : plan.radices) {
    const auto pass = radix == 4   ? FftPass<4>
                      : radix == 2 ? FftPass<2>
                      : radix == 3 ? FftPass<3>
                      : radix == 5 ? FftPass<5>
                                   : FftPass<0>;
    pass(plan, radix, done, data, spare);
    std::swap(data, spare);
    done *= radix;
  }
  const int size = plan.fft_size;
  for (int bin = 0; bin <= plan.settings.n_fft / 2; ++bin) {
    Complex value = Get(data, bin == size ? 0 : bin);
    if (size != plan.settings.n_fft) {  // Parts the spectra of the even and the odd samples.
      Complex mirror = Get(data, bin == 0 ? 0 : size - bin);
      mirror.im = hn::Neg(mirror.im);
      const Complex odd = Times(TimesI(Minus(mirror, value)), plan.roots[bin]);
      value = Scaled(Plus(Plus(value, mirror), odd), 0.5F);
    }
    const F32 power = value.re * value.re + value.im * value.im;
    hn::Store(plan.settings.is_power ? power : hn::Sqrt(power), kF32, spare + bin * kLanes);
  }
  std::swap(data, spare);
}

// Of a normal, positive number. Highway's own rounds differently on CPUs with fused multiply-adds.
HWY_INLINE F32 NaturalLog(F32 x) {
  const auto bits = hn::BitCast(kI32, x);
  const auto exponent = hn::ShiftRight<23>(bits - hn::BitCast(kI32, All(0.70710678F)));
  const F32 near_one = hn::BitCast(kF32, bits - hn::ShiftLeft<23>(exponent));
  const F32 s = (near_one - All(1)) / (near_one + All(1));  // The logarithm is 2 atanh(s).
  F32 series = All(2.0F / 9);
  for (const float term : {2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F}) series = series * s * s + All(term);
  return series * s + hn::ConvertTo(kF32, exponent) * All(std::numbers::ln2_v<float>);
}

float LogFactor(const MelSettings& settings) {
  if (settings.log == Log::kNatural) return 1;
  const float decibels = settings.is_power ? 10 : 20;
  return std::numbers::log10e_v<float> * (settings.log == Log::kDecibels ? decibels : 1);
}

// The n_fft samples from `start`: in the sound itself, or in `edge` if they reach beyond it.
const float* FrameAt(const MelSettings& settings, std::span<const float> sound, int64_t length,
                     int64_t start, float* edge) {
  const int64_t size = std::ssize(sound);
  if (start >= 0 && start + settings.n_fft <= size) return sound.data() + start;
  for (int j = 0; j < settings.n_fft; ++j) {
    int64_t i = start + j;
    if (settings.padding == MelSettings::Padding::kReflect && (i < 0 || i >= length)) {
      const int64_t period = std::max<int64_t>(2 * (length - 1), 1);
      i = std::abs(i) % period;
      i = std::min(i, period - i);
    }
    edge[j] = i >= 0 && i < size ? sound[i] : 0;
  }
  return edge;
}

// Windows a frame for each lane into `data`, as the input of the FFT.
void LoadFrames(const MelPlan& plan, const float* const* frames, float* HWY_RESTRICT data) {
  const bool is_packed = plan.fft_size != plan.settings.n_fft;
  const int64_t step = is_packed ? kLanes : 2 * kLanes;
  const int n_fft = plan.settings.n_fft;
  for (int j = 0; j < n_fft; ++j) {
    HWY_UNROLL(8)
    for (int lane = 0; lane < kLanes; ++lane) data[j * step + lane] = frames[lane][j];
  }
  for (int j = 0; j < n_fft; ++j) {
    hn::Store(hn::Load(kF32, data + j * step) * All(plan.window[j]), kF32, data + j * step);
    if (!is_packed) hn::Store(All(0), kF32, data + j * step + kLanes);
  }
}

// Applies what depends on the largest of all values.
void Finish(const MelSettings& settings, float largest, std::span<float> values) {
  const bool is_whisper = settings.log == Log::kWhisper;
  if (!is_whisper && !settings.range) return;
  const float least = largest - (is_whisper ? 8 : *settings.range);
  const auto finish = [&](auto tag, float* place) HWY_ATTR {
    auto x = hn::Max(hn::LoadU(tag, place), hn::Set(tag, least));
    if (is_whisper) x = (x + hn::Set(tag, 4)) * hn::Set(tag, 0.25F);
    hn::StoreU(x, tag, place);
  };
  int64_t i = 0;
  for (; i + kLanes <= std::ssize(values); i += kLanes) finish(kF32, &values[i]);
  for (; i < std::ssize(values); ++i) finish(hn::CappedTag<float, 1>(), &values[i]);
}

void Fill(std::span<float> values, float value) {
  int64_t i = 0;
  for (; i + kLanes <= std::ssize(values); i += kLanes) hn::StoreU(All(value), kF32, &values[i]);
  for (; i < std::ssize(values); ++i) values[i] = value;
}

void LogMelFrames(const MelPlan& plan, std::span<const float> sound, int64_t length,
                  float* result) {
  const MelSettings& settings = plan.settings;
  const int64_t frames = plan.Frames(length);
  const int64_t lead = settings.padding == MelSettings::Padding::kNone ? 0 : settings.n_fft / 2;
  // If there are more frames, the last of these has only padding, and the rest are copies of it.
  const int64_t computed = std::min(frames, (std::ssize(sound) + lead) / settings.hop + 2);
  const int64_t mel_step = settings.time_first ? 1 : frames;
  const int64_t frame_step = settings.time_first ? settings.mels : 1;

  const int64_t array_size = 2 * (plan.fft_size + 1) * kLanes;
  const Buffer memory = Buffer::Allocate(2 * array_size * sizeof(float));
  auto* data = reinterpret_cast<float*>(memory.data());
  float* spare = data + array_size;
  const F32 log_factor = All(LogFactor(settings));
  F32 largest = All(std::numeric_limits<float>::lowest());
  for (int64_t first = 0; first < computed; first += kLanes) {
    const int64_t count = std::min(kLanes, computed - first);
    const float* samples[kLanes];
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      const int64_t start = (first + std::min(lane, count - 1)) * settings.hop - lead;
      samples[lane] = FrameAt(settings, sound, length, start, spare + lane * settings.n_fft);
    }
    LoadFrames(plan, samples, data);
    Spectrum(plan, data, spare);
    float* place = result + first * frame_step;
    for (const MelPlan::Filter& filter : plan.filters) {
      F32 x = All(0);
      const float* bin = data + filter.first_bin * kLanes;
      for (const float weight : filter.weights) {
        x = x + hn::Load(kF32, bin) * All(weight);
        bin += kLanes;
      }
      if (settings.log != Log::kNone) {
        x = NaturalLog(hn::Max(x + All(settings.offset), All(settings.floor))) * log_factor;
      }
      largest = hn::Max(largest, x);
      if (frame_step == 1 && count == kLanes) {
        hn::StoreU(x, kF32, place);
      } else {
        hn::Store(x, kF32, spare);
        for (int64_t lane = 0; lane < count; ++lane) place[lane * frame_step] = spare[lane];
      }
      place += mel_step;
    }
  }

  const int64_t rows = settings.time_first ? 1 : settings.mels;
  for (int64_t row = 0; row < rows; ++row) {
    const std::span<float> values(result + row * frames, frames * frame_step);
    const std::span<float> head = values.first(computed * frame_step);
    Finish(settings, hn::GetLane(hn::MaxOfLanes(kF32, largest)), head);
    Fill(values.subspan(head.size()), head.back());
  }
}

}  // namespace
}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(LogMelFrames);

void ComputeLogMel(const MelPlan& plan, std::span<const float> sound, int64_t length,
                   float* result) {
  HWY_DYNAMIC_DISPATCH(LogMelFrames)(plan, sound, length, result);
}

}  // namespace headrace
#endif
