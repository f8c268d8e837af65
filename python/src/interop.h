// Statuses, strings and references, between C++ and Python. All of it needs the GIL.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gil.h"
#include "headrace/base/status.h"

namespace headrace::python {

[[noreturn]] void Raise(nb::handle exception);

// Calls the function `name` of headrace._base.errors.
template <typename... Arguments>
nb::object CallErrors(const char* name, const Arguments&... arguments) {
  return CallPython(nb::module_::import_("headrace._base.errors").attr(name), arguments...);
}

// The exception for a status that is not OK, and does not come from a user's stage.
nb::object PlainException(const Status& status);

// Raises the Python exception that stands for `status`, unless it is OK. `codec` is the job's
// headrace._base.pickling.Codec, which an exception from a user's stage needs.
void Check(const Status& status, nb::handle codec = nb::none());

template <typename T>
T Unwrap(StatusOr<T> result, nb::handle codec = nb::none()) {
  Check(result.status(), codec);
  return *std::move(result);
}

// Enough to raise the exception of a failed read with its own type.
inline nb::object PlainCodec() {
  return nb::module_::import_("headrace._base.pickling").attr("Codec")();
}

template <typename Body>
auto ReadWithoutGil(const Body& body) {
  auto result = WithoutGil(body);
  if (!result.ok()) Check(result.status(), PlainCodec());
  return *std::move(result);
}

// The status that carries a raised exception to the trainer.
Status ToStatus(const nb::python_error& error, nb::handle codec);

// Strings keep their lone surrogates, which file names may have.
nb::bytes EncodeText(nb::handle text);
nb::object DecodeText(std::string_view text);
// For messages, which may hold any bytes.
nb::object Text(const std::string& text);

inline std::string_view View(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline std::string Raw(const nb::bytes& bytes) { return std::string(View(bytes)); }
std::vector<std::string> Raw(const std::vector<nb::bytes>& list);
// From any kind of string or view.
template <typename Text>
nb::bytes Bytes(const Text& raw) {
  return nb::bytes(raw.data(), raw.size());
}

// Takes the result of a C API call that returns a new reference, or null for an error.
inline nb::object Owned(PyObject* object) {
  if (!object) throw nb::python_error();
  return nb::steal(object);
}

}  // namespace headrace::python
