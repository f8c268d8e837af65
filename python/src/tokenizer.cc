// Calls a tokenizer's library. headrace/_worker/encoders.py is the other side.
#include "tokenizer.h"

#include <nanobind/ndarray.h>

#include "convert.h"

namespace headrace::python {
namespace {

class PythonTokenizer final : public Tokenizer {
 public:
  explicit PythonTokenizer(nb::handle stage)
      : encode_(CallPython(stage.attr("load_tokenizer"))), codec_(stage.attr("codec")) {}

  Status Encode(std::span<const std::string_view> texts, const Sink& sink) const override {
    const auto encode = [&]() -> Status {
      nb::list strings;
      for (const std::string_view text : texts) {
        const auto size = static_cast<Py_ssize_t>(text.size());
        // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is given.
        PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), size, nullptr);
        if (!decoded && PyErr_ExceptionMatches(PyExc_UnicodeDecodeError) != 0) {
          PyErr_Clear();
          return DataError("the text is not UTF-8, or has a lone surrogate such as \\ud83d");
        }
        strings.append(Owned(decoded));
      }
      const nb::list results(CallPython(encode_.get(), strings));
      if (results.size() != texts.size()) return Misbehaved();
      for (size_t i = 0; i < texts.size(); ++i) {
        nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu> ids;
        if (!nb::try_cast(results[i], ids, /*convert=*/false)) return Misbehaved();
        sink(i, {ids.data(), ids.size()});
      }
      return {};
    };
    const Gil gil;
    try {
      return encode();
    } catch (const nb::python_error& error) {
      return ToStatus(error, codec_.get());
    }
  }

 private:
  static Status Misbehaved() {
    return Error(StatusCode::kInternal, "the tokenizer did not give int64 ids for each text");
  }

  Held encode_;
  Held codec_;
};

}  // namespace

std::shared_ptr<const Tokenizer> MakeTokenizer(nb::handle stage) {
  return std::make_shared<PythonTokenizer>(stage);
}

}  // namespace headrace::python
