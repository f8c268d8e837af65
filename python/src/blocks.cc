// Takes pyarrow's record batches as blocks of columns. headrace/_formats/blocks.py is the other
// side.
#include "blocks.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "convert.h"
#include "headrace/formats/arrow/import.h"
#include "headrace/formats/arrow/ipc_layout.h"
#include "python_host.h"

namespace headrace::python {
namespace {

// What pyarrow, its export and our columns take for each array, roughly.
constexpr size_t kArrayOverheadBytes = 1024;

// A column of a type that only Python knows, such as dates.
class PythonColumn final : public Column {
 public:
  PythonColumn(nb::object value_at, nb::handle codec)
      : value_at_(std::move(value_at)), codec_(nb::borrow(codec)) {}

  StatusOr<Element> At(uint64_t row) const override {
    return WithPython(codec_.get(), [&] {
      return FromPython(CallPython(value_at_.get(), row), codec_.get(), HeapAllocator(), false);
    });
  }

 private:
  Held value_at_;
  Held codec_;
};

size_t CountArrays(const arrow::CArray& array) {
  size_t count = 1 + (array.dictionary ? CountArrays(*array.dictionary) : 0);
  for (int64_t i = 0; i < array.child_count; ++i) count += CountArrays(*array.children[i]);
  return count;
}

// `block` is a headrace._formats.blocks.Block.
DecodedBlock ImportBlock(nb::handle block, nb::handle codec, bool expands_bits) {
  const nb::object capsule = block.attr("array");
  const auto* batch =
      static_cast<const arrow::CArray*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array"));
  if (!batch) throw nb::python_error();
  const auto& row = nb::cast<const arrow::Type&>(block.attr("row_type"));
  if (batch->offset != 0 || std::cmp_not_equal(batch->child_count, row.children.size())) {
    Check(DataError("a record batch does not have the table's columns"));
  }
  const nb::dict others(block.attr("python_columns"));
  const arrow::ImportOptions options{std::make_shared<Held>(capsule), expands_bits};
  Column::Fields fields{{.keys = {row.names.begin(), row.names.end()}}};
  for (size_t i = 0; i < row.children.size(); ++i) {
    if (batch->children[i]->length < batch->length) Check(DataError("a column is too short"));
    fields.columns.push_back(
        others.contains(i)
            ? std::make_shared<PythonColumn>(others[nb::int_(i)], codec)
            : Unwrap(arrow::ImportColumn(row.children[i], *batch->children[i], options)));
  }
  return {.values = NestColumn(std::move(fields)),
          .rows = static_cast<uint64_t>(batch->length),
          .heap_bytes = nb::cast<size_t>(block.attr("heap_bytes")),
          .overhead_bytes = CountArrays(*batch) * kArrayOverheadBytes};
}

class PythonBlockReader final : public BlockReader {
 public:
  explicit PythonBlockReader(nb::handle stage)
      : reader_(stage.attr("block_reader")),
        splits_(stage.attr("splits")),
        codec_(std::make_shared<Held>(stage.attr("codec"))) {}

  StatusOr<DecodedBlock> Decode(const Messages& messages) const override {
    return WithPython(codec_->get(), [&] {
      nb::list pieces;
      for (const Buffer& bytes : messages.bytes) {
        const nb::capsule owner(new Buffer(bytes),
                                [](void* held) noexcept { delete static_cast<Buffer*>(held); });
        pieces.append(
            nb::make_tuple(reinterpret_cast<uintptr_t>(bytes.data()), bytes.size(), owner));
      }
      const nb::object block =
          CallPython(reader_.get().attr("decode"), messages.file, messages.batch, pieces,
                     messages.are_mapped, messages.heap_bytes_max, Bytes(messages.folder));
      return ImportBlock(block, codec_->get(), /*expands_bits=*/false);
    });
  }

  StatusOr<Blocks> Open(uint64_t split) const override {
    return WithPython(codec_->get(), [&]() -> Blocks {
      const auto blocks = std::make_shared<Held>(
          CallPython(reader_.get().attr("blocks"), splits_.get()[nb::int_(split)]));
      return [blocks, codec = codec_] {
        return WithPython(codec->get(), [&]() -> std::optional<DecodedBlock> {
          const nb::object block = CallPython(nb::builtins()["next"], blocks->get(), nb::none());
          if (block.is_none()) return std::nullopt;
          return ImportBlock(block, codec->get(), /*expands_bits=*/true);
        });
      };
    });
  }

 private:
  Held reader_;
  Held splits_;
  std::shared_ptr<const Held> codec_;
};

DType KnownDType(const std::string& name) {
  if (const std::optional<DType> dtype = DTypeNamed(name)) return *dtype;
  return Unwrap<DType>(InvalidArgument("there is no type ", name));
}

// The schema's message, and int64[messages, 4] with the members of each IpcMessage.
nb::tuple ReadArrowLayout(File file) {
  const arrow::IpcLayout layout = ReadWithoutGil([&] { return arrow::ReadIpcLayout(file); });
  const Buffer table = Buffer::CopyOf({reinterpret_cast<const char*>(layout.messages.data()),
                                       layout.messages.size() * sizeof(arrow::IpcMessage)});
  const Tensor messages(DType::kInt64, {std::ssize(layout.messages), 4}, table);
  return nb::make_tuple(Bytes(layout.schema), ToPython(Element(messages), nb::none()));
}

}  // namespace

std::shared_ptr<const BlockReader> MakeBlockReader(nb::handle stage) {
  if (stage.attr("block_reader").is_none()) return nullptr;
  return std::make_shared<PythonBlockReader>(stage);
}

void BindBlocks(nb::module_& module) {
  using Kind = arrow::Type::Kind;
  nb::enum_<Kind>(module, "ArrowKind")
      .value("null", Kind::kNull)
      .value("numbers", Kind::kNumbers)
      .value("strings", Kind::kStrings)
      .value("string_views", Kind::kStringViews)
      .value("fixed_strings", Kind::kFixedStrings)
      .value("list", Kind::kList)
      .value("fixed_list", Kind::kFixedList)
      .value("dict", Kind::kDict)
      .value("tuple", Kind::kTuple)
      .value("dictionary", Kind::kDictionary);
  nb::class_<arrow::Type>(module, "ArrowType")
      .def(
          "__init__",
          [](arrow::Type* self, Kind kind, const std::string& dtype, int64_t size,
             std::vector<int64_t> shape, std::vector<std::string> names,
             std::vector<arrow::Type> children) {
            new (self) arrow::Type{kind,
                                   KnownDType(dtype),
                                   size,
                                   std::move(shape),
                                   std::move(names),
                                   std::move(children)};
          },
          nb::arg("kind"), nb::arg("dtype") = "bytes", nb::arg("size") = 0,
          nb::arg("shape") = nb::tuple(), nb::arg("names") = nb::tuple(),
          nb::arg("children") = nb::tuple());
  module.def("read_arrow_layout", &ReadArrowLayout);
}

}  // namespace headrace::python
