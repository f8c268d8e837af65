// Between elements and Python values. All of it needs the GIL, and may throw nb::python_error.
#pragma once

#include "headrace/tensor/element.h"
#include "interop.h"

namespace headrace::python {

// Here and below, `codec` is the job's headrace._base.pickling.Codec, for values of no native type.
// See HostValue::Materialize for `borrow`.
Element FromPython(nb::handle value, nb::handle codec, Allocator& allocator, bool borrow);

// Unless it is None, `wrap` is applied to each array of numbers.
nb::object ToPython(const Element& element, nb::handle codec, nb::handle wrap = nb::none());

// Keeps a Python value as it is. The result takes the GIL for itself when it is used.
Element HoldPython(nb::object value, nb::object codec);

// A reference that may be dropped without the GIL.
class Held {
 public:
  explicit Held(nb::object object) : object_(std::move(object)) {}
  Held(const Held&) = delete;
  ~Held() {
    const Gil gil;
    object_.reset();
  }

  const nb::object& get() const { return object_; }

 private:
  nb::object object_;
};

// Runs `body` with the GIL, and turns what it raises into a status.
template <typename Body>
auto WithPython(nb::handle codec, Body body) -> StatusOr<decltype(body())> {
  const Gil gil;
  try {
    return body();
  } catch (const nb::python_error& error) {
    return ToStatus(error, codec);
  }
}

}  // namespace headrace::python
