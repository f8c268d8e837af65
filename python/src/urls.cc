// Reads URLs through the package's storage client. The GIL is held only during the client's calls,
// and the client releases it while it waits.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "python_host.h"

namespace headrace::python {
namespace {

class PythonUrlReader final : public UrlReader {
 public:
  explicit PythonUrlReader(nb::handle client) : client_(nb::borrow(client)) {}

  StatusOr<std::vector<Buffer>> Read(std::span<const Request> requests,
                                     const std::stop_token& stop) const override {
    return CallClient([&] {
      nb::list asked;
      for (const Request& request : requests) {
        nb::list ranges;
        for (const auto& [start, end] : request.ranges) ranges.append(nb::make_tuple(start, end));
        asked.append(nb::make_tuple(Describe(*request.file), ranges));
      }
      const auto is_cancelled = nb::cpp_function([stop] { return stop.stop_requested(); });
      const nb::object answers = CallPython(client_.get().attr("read"), asked, is_cancelled);
      std::vector<Buffer> buffers;
      for (size_t i = 0; i < requests.size(); ++i) {
        requests[i].file->served_version = View(EncodeText(answers[i][0]));
        for (nb::handle data : answers[i][1]) buffers.push_back(Copy(data));
      }
      return buffers;
    });
  }

  StatusOr<Chunks> Stream(const FileInfo& file, ByteRange range, uint64_t first_bytes,
                          const std::stop_token&) const override {
    return CallClient([&]() -> Chunks {
      const auto stream = std::make_shared<Held>(CallPython(
          client_.get().attr("stream"), Describe(file), range.start, range.end, first_bytes));
      return [stream] {
        return CallClient([&]() -> std::optional<Buffer> {
          const nb::object chunk = CallPython(nb::builtins()["next"], stream->get(), nb::none());
          return chunk.is_none() ? std::nullopt : std::optional(Copy(chunk));
        });
      };
    });
  }

  StatusOr<std::vector<Facts>> Examine(std::span<const FileInfo> files,
                                       const std::stop_token& stop) const override {
    return CallClient([&] {
      nb::list asked;
      for (const FileInfo& file : files) asked.append(Describe(file));
      const auto is_cancelled = nb::cpp_function([stop] { return stop.stop_requested(); });
      const nb::object answers = CallPython(client_.get().attr("examine"), asked, is_cancelled);
      std::vector<Facts> all;
      for (nb::handle answer : answers) {
        Facts& facts = all.emplace_back();
        if (answer.is_none()) continue;
        facts = {nb::cast<std::optional<uint64_t>>(answer[0]), Raw(EncodeText(answer[1])),
                 nb::cast<bool>(answer[2]), /*took_request=*/true};
      }
      return all;
    });
  }

 private:
  // As the fields of a headrace._storage.File.
  static nb::tuple Describe(const FileInfo& file) {
    const std::string& version = file.served_version.empty() ? file.version : file.served_version;
    return nb::make_tuple(Bytes(file.path), file.size, DecodeText(version));
  }

  static Buffer Copy(nb::handle data) { return Buffer::CopyOf(View(nb::bytes(data))); }

  // An exception becomes Unavailable, which skip_errors never drops. The trainer still gets the
  // exception's own type, from the status's payload.
  template <typename Body>
  static auto CallClient(Body body) -> StatusOr<decltype(body())> {
    const Gil gil;
    try {
      return body();
    } catch (const nb::python_error& error) {
      const Status raised = ToStatus(error, nb::none());
      // Ctrl-C is raised again once this thread is back in Python.
      if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
      Status status(StatusCode::kUnavailable, raised.message());
      raised.ForEachPayload(
          [&](absl::string_view name, const absl::Cord& value) { status.SetPayload(name, value); });
      return status;
    }
  }

  Held client_;
};

}  // namespace

std::shared_ptr<const UrlReader> MakeUrlReader(nb::handle client) {
  return std::make_shared<PythonUrlReader>(client);
}

}  // namespace headrace::python
