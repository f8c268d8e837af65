// Reading files in the trainer's own process: to plan their splits, and for `headrace check`.
#include <google/protobuf/util/json_util.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "bindings.h"
#include "convert.h"
#include "headrace/formats/record_file.h"
#include "headrace/pipeline/host_files.h"
#include "python_host.h"

namespace headrace::python {
namespace {

v1::Format ParseFormat(const std::string& json) {
  v1::Format format;
  const auto parsed = google::protobuf::util::JsonStringToMessage(json, &format);
  if (!parsed.ok()) Check(InvalidArgument("the format is malformed: ", parsed.ToString()));
  return format;
}

// One whole file. Not for several threads at once.
class Records {
 public:
  // `open` is the stage that reads URLs; see HostFiles.
  Records(const std::string& format, const nb::bytes& path, std::optional<uint64_t> size,
          nb::handle open)
      : host_(MakeFunction(open)), codec_(open.attr("codec")), format_(ParseFormat(format)) {
    const File file{Raw(path), size};
    const FileSystem& files = HostFiles::For(file.path, &host_);
    file_ =
        Unwrap(WithoutGil([&] { return RecordFile::Open(format_, files, file, {}, {}); }), codec_);
  }

  // An exception stands for each bad record. One for the whole file is raised after those before
  // it.
  nb::list Read(size_t count) {
    nb::list values;
    for (; count > 0 && failure_.ok(); --count) {
      const StatusOr<std::optional<Record>> record = file_->Next();
      failure_ = record.status();
      if (!record.ok() || !*record) break;
      try {
        values.append(ToPython(Unwrap((*record)->value), codec_));
      } catch (const nb::python_error& error) {
        if (!error.matches(PyExc_Exception)) throw;
        values.append(error.value());
      }
    }
    if (values.empty()) Check(failure_, codec_);
    return values;
  }

  // `poll(offset)` is called now and then, and may raise.
  nb::list FindCuts(uint64_t spacing, const nb::callable& poll) {
    const auto cuts = WithoutGil([&] {
      return file_->FindCuts(spacing, [&] {
        const Gil gil;
        CallPython(poll, file_->file_offset());
      });
    });
    nb::list pairs;
    for (const Cut& cut : Unwrap(cuts, codec_))
      pairs.append(nb::make_tuple(cut.offset, cut.record));
    return pairs;
  }

  uint64_t file_offset() const { return file_->file_offset(); }

 private:
  HostFiles host_;
  nb::object codec_;
  v1::Format format_;
  std::unique_ptr<RecordFile> file_;
  Status failure_;
};

}  // namespace

void BindFiles(nb::module_& module) {
  nb::class_<Records>(module, "Records")
      .def(nb::init<const std::string&, const nb::bytes&, std::optional<uint64_t>, nb::handle>(),
           nb::arg("format"), nb::arg("path"), nb::arg("size").none(), nb::arg("open"))
      .def("read", &Records::Read)
      .def("find_cuts", &Records::FindCuts)
      .def_prop_ro("file_offset", &Records::file_offset);
  module.def("cuts_anywhere",
             [](const std::string& format) { return CutsAnywhere(ParseFormat(format)); });
}

}  // namespace headrace::python
