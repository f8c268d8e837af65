// Calls the video library. headrace/_worker/video/ is the other side.
#include "video_decoder.h"

#include <nanobind/ndarray.h>

#include "convert.h"

namespace headrace::python {
namespace {

// `picture` is a Picture of headrace/_worker/video/pictures.py, and owns the samples.
VideoFrame FrameOfPicture(nb::handle picture) {
  const auto number = [&](const char* name) { return nb::cast<int>(picture.attr(name)); };
  VideoFrame frame;
  frame.layout = static_cast<VideoFrame::Layout>(number("layout"));
  frame.height = number("height");
  frame.width = number("width");
  frame.bits = number("bits");
  frame.chroma_shift_x = number("chroma_shift_x");
  frame.chroma_shift_y = number("chroma_shift_y");
  frame.matrix = number("matrix");
  frame.is_full_range = nb::cast<bool>(picture.attr("is_full_range"));
  frame.orientation = number("orientation");
  const nb::tuple planes(picture.attr("planes"));
  for (size_t i = 0; i < std::min(planes.size(), frame.planes.size()); ++i) {
    const nb::object plane = planes[i];
    const void* data = PyLong_AsVoidPtr(nb::int_(plane.attr("buffer_ptr")).ptr());
    frame.planes[i] = {static_cast<const uint8_t*>(data), nb::cast<int>(plane.attr("line_size"))};
  }
  return frame;
}

class PythonVideo final : public Video {
 public:
  PythonVideo(nb::object video, nb::object codec)
      : video_(std::move(video)), codec_(std::move(codec)) {
    ReadTimes();
  }
  PythonVideo(const PythonVideo&) = delete;
  ~PythonVideo() override {
    WithPython(codec_.get(), [&] {
      return CallPython(video_.get().attr("close")).is_none();
    }).IgnoreError();
  }

  std::span<const double> Times() const override { return times_; }

  StatusOr<bool> Decode(std::span<const int64_t> numbers, const Sink& sink) override {
    Status stored;
    auto is_complete = WithPython(codec_.get(), [&] {
      nb::list wanted;
      for (const int64_t number : numbers) wanted.append(number);
      CallPython(video_.get().attr("choose"), wanted);
      for (const int64_t number : numbers) {
        const nb::object picture = CallPython(video_.get().attr("next_picture"));
        if (picture.is_none()) {
          ReadTimes();
          return false;
        }
        const VideoFrame frame = FrameOfPicture(picture);
        stored = WithoutGil([&] { return sink(number, frame); });
        if (!stored.ok()) break;
      }
      return true;
    });
    HR_RETURN_IF_ERROR(stored);
    return is_complete;
  }

 private:
  void ReadTimes() {
    using Array = nb::ndarray<const double, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
    const auto times = nb::cast<Array>(CallPython(video_.get().attr("times")));
    times_.assign(times.data(), times.data() + times.size());
  }

  Held video_;
  Held codec_;
  std::vector<double> times_;
};

class PythonVideoDecoder final : public VideoDecoder {
 public:
  explicit PythonVideoDecoder(nb::handle stage)
      : open_(CallPython(stage.attr("load_video_decoder"))), codec_(stage.attr("codec")) {}

  StatusOr<std::unique_ptr<Video>> Open(const Blob& file, int64_t pixels_max) const override {
    return WithPython(codec_.get(), [&]() -> std::unique_ptr<Video> {
      // The other side releases the view when it closes the video, or fails to open it.
      const auto size = static_cast<Py_ssize_t>(file.data.size());
      static char nothing = 0;
      char* data = size == 0 ? &nothing : file.data.data();
      const nb::object source = file.kind == Blob::Kind::kBytes
                                    ? Owned(PyMemoryView_FromMemory(data, size, PyBUF_READ))
                                    : ToPython(Element(file), codec_.get());
      return std::make_unique<PythonVideo>(CallPython(open_.get(), source, pixels_max),
                                           codec_.get());
    });
  }

 private:
  Held open_;
  Held codec_;
};

}  // namespace

std::shared_ptr<const VideoDecoder> MakeVideoDecoder(nb::handle stage) {
  return std::make_shared<PythonVideoDecoder>(stage);
}

}  // namespace headrace::python
