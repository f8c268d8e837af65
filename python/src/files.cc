// Formats and files in the trainer's own process: for making sources, for Parquet, and for
// `headrace check`.
#include <google/protobuf/util/json_util.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <future>

#include "bindings.h"
#include "convert.h"
#include "headrace/formats/indexing.h"
#include "headrace/formats/record_file.h"
#include "headrace/formats/splits.h"
#include "headrace/io/cached_reader.h"
#include "headrace/io/disk_cache.h"
#include "headrace/io/litter.h"
#include "headrace/io/regular_file.h"
#include "headrace/pipeline/registry.h"
#include "python_host.h"

namespace headrace::python {
namespace {

// `headrace check` gives all of its options to each format, which ignores those that it lacks.
template <typename Message>
Message ParseOptions(const std::string& json) {
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  Message message;
  const auto parsed = google::protobuf::util::JsonStringToMessage(json, &message, options);
  if (!parsed.ok()) Check(InvalidArgument("the format is malformed: ", parsed.ToString()));
  return message;
}

v1::Format ParseFormat(const std::string& json) {
  auto format = ParseOptions<v1::Format>(json);
  Check(CheckFormat(format));
  return format;
}

nb::tuple FilledLimits(const std::string& json) {
  auto limits = ParseOptions<v1::Format::Limits>(json);
  Check(CheckLimits(limits));
  return nb::make_tuple(limits.record_bytes(), limits.decompressed_bytes(), limits.nesting());
}

// The records of one whole file. Not for several threads at once.
class Records {
 public:
  Records(const std::string& format, const File& file)
      : format_(ParseFormat(format)),
        file_(ReadWithoutGil([&] { return RecordFile::Open(format_, file); })) {}

  // An exception stands for each bad record. One for the whole file is raised after those before
  // it.
  nb::list Read(size_t count) {
    nb::list values;
    const nb::object codec = PlainCodec();
    for (; count > 0 && failure_.ok(); --count) {
      const StatusOr<std::optional<Record>> record = file_->Next();
      failure_ = record.status();
      if (!record.ok() || !*record) break;
      try {
        values.append(ToPython(Unwrap((*record)->value), codec));
      } catch (const nb::python_error& error) {
        if (!error.matches(PyExc_Exception)) throw;
        values.append(error.value());
      }
    }
    if (values.empty()) Check(failure_, codec);
    return values;
  }

  uint64_t file_offset() const { return file_->file_offset(); }

 private:
  v1::Format format_;
  std::unique_ptr<RecordFile> file_;
  Status failure_;
};

// The table of splits, their unevenness and their bytes. `poll(file, offset)` may raise.
nb::tuple CutIntoSplits(const std::string& json, const std::vector<File>& files,
                        std::optional<uint64_t> split_bytes, const nb::callable& poll) {
  const v1::Format format = ParseFormat(json);
  const CutOptions options{split_bytes, [&](size_t file, uint64_t offset) {
                             const Gil gil;
                             CallPython(poll, file, offset);
                           }};
  const auto splits = ReadWithoutGil([&] { return CutFiles(format, files, options); });
  return nb::make_tuple(ToPython(Element(ToTensor(splits)), nb::none()), Unevenness(splits),
                        TotalBytes(splits));
}

// The same files, read as the workers on this host will read them.
std::vector<File> ThroughCache(std::vector<File> files, const CacheOptions& options) {
  if (!options.keeps_remote) return files;
  uint64_t dataset = 0;
  for (const File& file : files) dataset = AddToDataset(dataset, file.info().path);
  const auto cache = std::make_shared<DiskCache>(options, dataset);
  for (File& file : files) {
    if (!file.is_local()) file = file.ReadBy(ReadThroughCache(file.urls(), cache), file.info());
  }
  return files;
}

// The table of the files' sizes and records, or None. `poll(done, total, awaited)` may raise.
nb::object IndexAll(const std::string& json, const std::vector<File>& files, Indexing indexing,
                    const CacheOptions& cache, std::optional<double> timeout,
                    const nb::callable& poll) {
  const v1::Format format = ParseFormat(json);
  IndexOptions options{indexing, cache.folder};
  options.poll = [&](uint64_t done, uint64_t total, const std::string& awaited) {
    const Gil gil;
    CallPython(poll, done, total, Text(awaited));
  };
  if (timeout) options.read_time_max = FromSeconds(*timeout);
  const auto table = ReadWithoutGil([&] { return IndexFiles(format, files, options); });
  return table ? ToPython(Element(*table), nb::none()) : nb::none();
}

constexpr std::chrono::milliseconds kSignalPoll(50);

// The source's length, and its constant. See SourceKind::inspect.
nb::tuple InspectFiles(const std::string& json, std::vector<File> files) {
  auto source = ParseOptions<v1::Source>(json);
  const SourceKind& kind = *Unwrap(KindOf(source));
  if (!kind.inspect) Check(InvalidArgument(kind.name.get(), " has no files to inspect"));
  // It may read whole files, so it has a thread of its own, while this one takes signals.
  std::stop_source stop;
  for (File& file : files) file = file.WithStop(stop.get_token());
  auto inspecting = std::async(std::launch::async, [&] { return kind.inspect(source, files); });
  while (WithoutGil([&] { return inspecting.wait_for(kSignalPoll); }) !=
         std::future_status::ready) {
    if (PyErr_CheckSignals() == 0) continue;
    nb::python_error raised;
    stop.request_stop();
    WithoutGil([&] { inspecting.wait(); });
    throw std::move(raised);
  }
  const Element constant = ReadWithoutGil([&] { return inspecting.get(); });
  return nb::make_tuple(source.length(), ToPython(constant, nb::none()));
}

void BindFile(nb::module_& module) {
  nb::class_<CacheOptions>(module, "CacheOptions")
      .def(nb::init<>())
      .def("__init__",
           [](CacheOptions* self, const nb::bytes& folder, uint64_t bytes_max) {
             new (self) CacheOptions(CacheOptions::For(Raw(folder), bytes_max));
           })
      .def_prop_ro("folder", [](const CacheOptions& self) { return Bytes(self.folder); })
      .def_ro("keeps_remote", &CacheOptions::keeps_remote)
      .def_ro("bytes_max", &CacheOptions::bytes_max);
  nb::class_<ByteStream>(module, "ByteStream").def("next", [](ByteStream& stream) {
    return Bytes(ReadWithoutGil([&] { return stream.Next(); }));
  });
  const nb::class_<WeakUrlReader> weak_url_reader(module, "WeakUrlReader");
  nb::class_<File>(module, "File")
      .def(
          "__init__",
          [](File* self, const nb::bytes& path, std::optional<uint64_t> size, nb::handle version,
             nb::handle client, const WeakUrlReader* cached) {
            const auto urls = cached ? cached->urls.lock() : nullptr;
            new (self) File({Raw(path), size, Raw(EncodeText(version))},
                            urls ? urls : MakeUrlReader(client));
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none())
      .def("__copy__", [](const File& file) { return file; })
      .def("size", [](File& file) { return ReadWithoutGil([&] { return file.Size(); }); })
      .def("read",
           [](File& file, uint64_t start, uint64_t end) {
             return Bytes(ReadWithoutGil([&] { return file.ReadAt(ByteRange{start, end}); }));
           })
      .def("stream", [](const File& file, uint64_t start, uint64_t end, uint64_t first_bytes) {
        return ReadWithoutGil([&] { return file.Stream({start, end}, first_bytes); }).release();
      });
}

}  // namespace

void BindFiles(nb::module_& module) {
  BindFile(module);
  nb::class_<Records>(module, "Records")
      .def(nb::init<const std::string&, const File&>())
      .def("read", &Records::Read)
      .def_prop_ro("file_offset", &Records::file_offset);
  module.def("format_names", [] {
    std::vector<std::string> names;
    for (const FormatKind& kind : FormatKinds()) names.push_back(kind.name());
    return names;
  });
  module.def("check_format", [](const std::string& json) {
    return Unwrap(FindFormat(ParseFormat(json)))->extensions;
  });
  module.def("stat_file", [](const nb::bytes& path) {
    const FileFacts facts = ReadWithoutGil([path = Raw(path)] { return StatFile(path); });
    return nb::make_tuple(facts.size, facts.stamp);
  });
  module.def("inspect_files", &InspectFiles);
  module.def("check_limits", &FilledLimits);
  module.def("sniff_format", [](const File& file, const std::string& json) {
    const auto common = ParseOptions<v1::Format>(json);
    return ReadWithoutGil([&] { return SniffFormat(file, common); })->name();
  });
  nb::enum_<Indexing>(module, "Indexing")
      .value("by_default", Indexing::kByDefault)
      .value("always", Indexing::kAlways)
      .value("beside", Indexing::kBeside);
  module.def("through_cache", &ThroughCache);
  module.def("index_files", &IndexAll, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg());
  module.def("is_litter",
             [](const nb::bytes& name) { return IsLitter({name.c_str(), name.size()}); });
  module.def("refuse_lfs_pointer", [](const nb::bytes& content) {
    Check(RefuseLfsPointer({content.c_str(), content.size()}));
  });
  module.def("cut_files", &CutIntoSplits, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace headrace::python
