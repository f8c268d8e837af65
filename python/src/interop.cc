#include "interop.h"

#include "headrace/pipeline/host.h"

namespace headrace::python {

void Raise(nb::handle exception) {
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

void Check(const Status& status, nb::handle codec) {
  if (status.ok()) return;
  const std::string payload(status.GetPayload(kHostErrorPayload).value_or(absl::Cord()));
  const nb::object error =
      nb::module_::import_("headrace._errors")
          .attr("from_status")(static_cast<int>(status.code()),
                               nb::bytes(status.message().data(), status.message().size()),
                               nb::bytes(payload.data(), payload.size()), codec);
  Raise(error);
}

Status ToStatus(const nb::python_error& error, nb::handle codec) {
  try {
    const nb::tuple packed(
        nb::module_::import_("headrace._errors").attr("pack")(error.value(), codec));
    Status status = DataError(Piece(View(nb::bytes(packed[0]))));
    status.SetPayload(kHostErrorPayload, absl::Cord(Piece(View(nb::bytes(packed[1])))));
    return status;
  } catch (const nb::python_error&) {
    return DataError(error.what());
  }
}

nb::bytes EncodeText(nb::handle text) {
  return nb::bytes(Owned(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogatepass")));
}

nb::object DecodeText(std::string_view text) {
  return Owned(PyUnicode_DecodeUTF8(text.data(), text.size(), "surrogatepass"));
}

}  // namespace headrace::python
