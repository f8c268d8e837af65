// What `headrace check` asks of single records.
#include <nanobind/stl/string.h>

#include "bindings.h"
#include "headrace/base/buffer.h"
#include "headrace/formats/example/wire.h"
#include "headrace/media/audio_segment.h"
#include "headrace/media/image_program.h"

namespace headrace::python {
namespace {

const char* KindName(example::ListKind kind) {
  switch (kind) {
    case example::ListKind::kBytes:
      return "bytes";
    case example::ListKind::kFloat:
      return "float32";
    case example::ListKind::kInt64:
      return "int64";
    default:
      return "empty";
  }
}

// By name, the type and the count of values. A feature list counts its steps.
nb::dict ListFeatures(const nb::bytes& record) {
  std::vector<example::Entry> entries;
  Check(example::ListEntries(View(record), entries));
  nb::dict features;
  for (const example::Entry& entry : entries) {
    const std::vector<std::string_view> steps =
        entry.in_sequence ? Unwrap(example::ListSteps(entry.value)) : std::vector{entry.value};
    example::Values values;
    auto kind = example::ListKind::kNone;
    for (const std::string_view step : steps) {
      kind = std::max(kind, Unwrap(example::AppendValues(step, values)));
    }
    const std::string type = absl::StrCat(entry.in_sequence ? "sequence of " : "", KindName(kind));
    const nb::object name = Bytes(entry.name).attr("decode")("utf-8", "backslashreplace");
    features[name] =
        nb::make_tuple(type.c_str(), entry.in_sequence ? steps.size() : values.Count(kind));
  }
  return features;
}

// Decodes it all, as decode_image would. Returns what was wrong with a file that it can read.
std::string CheckImage(const nb::bytes& file, int64_t pixels_max) {
  const ImageProgram program{.decode = DecodeImage{.pixels_max = pixels_max}};
  const ImageInput input{.bytes = View(file)};
  std::string damage;
  Check(WithoutGil([&] {
    Buffer pixels;
    const auto destination = [&](const ImageSize& size) -> StatusOr<char*> {
      const size_t count = size_t{1} * size.height * size.width * size.channels;
      HR_ASSIGN_OR_RETURN(pixels, HeapAllocator().Allocate(count));
      return pixels.data();
    };
    auto report = RunImageProgram(program, input, {}, destination);
    if (report.ok()) damage = std::move(report->damage);
    return report.status();
  }));
  return damage;
}

void CheckAudio(const nb::bytes& file) {
  const std::string_view bytes = View(file);
  Check(WithoutGil([&] { return CheckAudioFile(bytes); }));
}

}  // namespace

void BindInspect(nb::module_& module) {
  module.def("list_features", &ListFeatures);
  module.def("check_image", &CheckImage);
  module.def("check_audio", &CheckAudio);
}

}  // namespace headrace::python
