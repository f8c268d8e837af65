#include "convert.h"

#include "arrays.h"
#include "headrace/tensor/packed_nest.h"

namespace headrace::python {
namespace {

// Owns a reference to its job's codec, so that it can be converted whenever it is needed.
class PythonValue final : public HostValue {
 public:
  PythonValue(nb::object value, nb::object codec)
      : value_(std::move(value)), codec_(std::move(codec)) {}

  const nb::object& value() const { return value_.get(); }

  StatusOr<Element> Materialize(Allocator& allocator, bool borrow) const override {
    return WithPython(codec_.get(),
                      [&] { return FromPython(value(), codec_.get(), allocator, borrow); });
  }

  StatusOr<Element> MaterializeResult(Allocator& allocator) const override;

  size_t ByteSize() const override {
    // A value that cannot be converted is reported later, if it still has to be.
    return Materialize(HeapAllocator(), /*borrow=*/true).value_or(Element()).ByteSize();
  }

 private:
  Held value_;
  Held codec_;
};

std::optional<int64_t> AsInteger(nb::handle value) {
  if (!PyLong_CheckExact(value.ptr())) return std::nullopt;
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  return overflow == 0 ? std::optional(number) : std::nullopt;
}

class Importer {
 public:
  Importer(nb::handle codec, Allocator& allocator, bool borrow, bool keeps_classes = false)
      : codec_(codec), allocator_(allocator), borrow_(borrow), keeps_classes_(keeps_classes) {}

  Element Import(nb::handle value, int depth) {
    if (depth > kNestingMax) {
      Check(DataError("the value is nested more than ", kNestingMax, " deep, or contains itself"));
    }
    if (std::optional<Element> plain = ImportPlain(value, depth)) return *std::move(plain);
    if (PyTuple_Check(value.ptr()) && nb::hasattr(value, "_fields")) {
      Element tuple = ImportItems(Nest::Kind::kTuple, value, depth);
      tuple.As<Nest>()->host_type =
          View(nb::bytes(CallPython(codec_.attr("dump_type"), value.type())));
      return tuple;
    }
    if (value.type().is(codec_.attr("Joined"))) {
      return Element(JoinArrays(nb::list(value.attr("arrays")), allocator_));
    }
    const nb::object simple = CallPython(codec_.attr("simplify"), value, keeps_classes_);
    if (!simple.is(value)) {
      if (std::optional<Element> plain = ImportPlain(simple, depth)) return *std::move(plain);
    }
    return ImportBlob(Blob::Kind::kObject, nb::bytes(CallPython(codec_.attr("dumps"), value)));
  }

 private:
  std::optional<Element> ImportPlain(nb::handle value, int depth) {
    PyObject* object = value.ptr();
    if (value.is_none()) return Element();
    if (PyBool_Check(object)) return Element(object == Py_True);
    if (const std::optional<int64_t> number = AsInteger(value)) return Element(*number);
    if (PyFloat_CheckExact(object)) return Element(PyFloat_AS_DOUBLE(object));
    if (PyUnicode_CheckExact(object)) return ImportBlob(Blob::Kind::kText, EncodeText(value));
    if (PyBytes_CheckExact(object)) {
      return ImportBlob(Blob::Kind::kBytes, nb::borrow<nb::bytes>(value));
    }
    if (PyTuple_CheckExact(object)) return ImportItems(Nest::Kind::kTuple, value, depth);
    if (PyList_CheckExact(object)) return ImportList(value, depth);
    if (PyDict_CheckExact(object)) return ImportDict(nb::borrow<nb::dict>(value), depth);
    if (!IsArray(value)) return std::nullopt;
    std::optional<Tensor> tensor = TensorFromArray(value, allocator_, borrow_);
    return tensor ? std::optional(Element(*std::move(tensor))) : std::nullopt;
  }

  static Element ImportBlob(Blob::Kind kind, const nb::bytes& bytes) {
    return Element(Blob{kind, Buffer::CopyOf(View(bytes))});
  }

  // A long list of plain numbers, such as a document's tokens, is packed.
  Element ImportList(nb::handle list, int depth) {
    bool packs = nb::len(list) > kUnpackedValuesMax && depth < kNestingMax;
    for (Py_ssize_t i = 0; packs && i < PyList_GET_SIZE(list.ptr()); ++i) {
      PyObject* item = PyList_GET_ITEM(list.ptr(), i);
      packs = PyFloat_CheckExact(item) || AsInteger(item).has_value();
    }
    if (!packs) return ImportItems(Nest::Kind::kList, list, depth);
    NestPacker packer(Nest::Kind::kList);
    for (nb::handle item : list) {
      if (const std::optional<int64_t> number = AsInteger(item)) {
        packer.Add(*number);
      } else {
        packer.Add(PyFloat_AS_DOUBLE(item.ptr()));
      }
    }
    return std::move(packer).Finish();
  }

  Element ImportItems(Nest::Kind kind, nb::handle items, int depth) {
    Nest nest{.kind = kind};
    for (nb::handle item : items) nest.items.push_back(Import(item, depth + 1));
    return Element(std::move(nest));
  }

  std::optional<Element> ImportDict(const nb::dict& dict, int depth) {
    Nest nest;
    for (const auto& [key, item] : dict) {
      if (PyUnicode_Check(key.ptr())) {
        nest.keys.emplace_back(Raw(EncodeText(key)));
      } else if (const std::optional<int64_t> number = AsInteger(key)) {
        nest.keys.emplace_back(*number);
      } else {
        return std::nullopt;
      }
      nest.items.push_back(Import(item, depth + 1));
    }
    return Element(std::move(nest));
  }

  nb::handle codec_;
  Allocator& allocator_;
  bool borrow_;
  bool keeps_classes_;
};

StatusOr<Element> PythonValue::MaterializeResult(Allocator& allocator) const {
  return WithPython(codec_.get(), [&] {
    return Importer(codec_.get(), allocator, /*borrow=*/false, /*keeps_classes=*/true)
        .Import(value(), 0);
  });
}

struct Exporter {
  nb::object Export(const Element& element) const { return std::visit(*this, element.value()); }

  nb::object operator()(std::monostate) const { return nb::none(); }
  nb::object operator()(bool value) const { return nb::bool_(value); }
  nb::object operator()(int64_t value) const { return nb::int_(value); }
  nb::object operator()(double value) const { return nb::float_(value); }
  nb::object operator()(const std::string& key) const { return DecodeText(key); }
  nb::object operator()(const Element::Host& host) const {
    return static_cast<const PythonValue&>(*host).value();
  }

  nb::object operator()(const Tensor& tensor) const {
    if (IsString(tensor.dtype())) return ArrayFromTensor(tensor);
    if (!wrap.is_none()) return CallPython(wrap, ArrayFromTensor(tensor));
    return tensor.shape().empty() ? ScalarFromTensor(tensor) : ArrayFromTensor(tensor);
  }

  nb::object operator()(const Blob& blob) const {
    if (blob.kind == Blob::Kind::kText) return DecodeText(blob.data.view());
    nb::bytes bytes = Bytes(blob.data);
    if (blob.kind == Blob::Kind::kObject) return CallPython(codec.attr("loads"), bytes);
    return bytes;
  }

  nb::object operator()(const Nest& nest) const {
    if (nest.kind == Nest::Kind::kDict) {
      nb::dict dict;
      for (size_t i = 0; i < nest.items.size(); ++i) {
        dict[std::visit(*this, nest.keys[i])] = Export(nest.items[i]);
      }
      return dict;
    }
    nb::list list;
    for (const Element& item : nest.items) list.append(Export(item));
    if (nest.kind == Nest::Kind::kList) return list;
    if (nest.host_type.empty()) return nb::tuple(list);
    const nb::object type = CallPython(codec.attr("load_type"), Bytes(nest.host_type));
    return CallPython(type.attr("_make"), list);
  }

  nb::object operator()(const Element::Packed& nest) const {
    if (nest->kind() == Nest::Kind::kDict) {
      nb::dict dict;
      nest->ForEach(
          [&](std::string_view key, const Element& item) { dict[DecodeText(key)] = Export(item); });
      return dict;
    }
    nb::list list;
    nest->ForEach([&](std::string_view, const Element& item) { list.append(Export(item)); });
    if (nest->kind() == Nest::Kind::kList) return list;
    return nb::tuple(list);
  }

  nb::handle codec;
  nb::handle wrap;
};

}  // namespace

Element FromPython(nb::handle value, nb::handle codec, Allocator& allocator, bool borrow) {
  return Importer(codec, allocator, borrow).Import(value, 0);
}

nb::object ToPython(const Element& element, nb::handle codec, nb::handle wrap) {
  return Exporter{codec, wrap}.Export(element);
}

Element HoldPython(nb::object value, nb::object codec) {
  return Element(Element::Host(std::make_shared<PythonValue>(std::move(value), std::move(codec))));
}

}  // namespace headrace::python
