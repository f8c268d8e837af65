// Ops that read a file, and that find numbers in bytes and text.
#include <algorithm>

#include "absl/strings/numbers.h"
#include "headrace/formats/text/csv_rows.h"
#include "headrace/io/regular_file.h"
#include "headrace/ops/families.h"
#include "headrace/ops/tensor_proto.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

// Lets one file be read straight into a tensor's string.
struct StringAllocator final : Allocator {
  StatusOr<Buffer> Allocate(size_t size) override {
    strings[0].resize(size);
    return Buffer({}, strings[0].data(), size);
  }

  std::vector<std::string> strings = {""};
};

Status ReadWholeFile(Call& call) {
  HR_ASSIGN_OR_RETURN(const std::string_view name, OneString(call.in(0), "filename"));
  HR_ASSIGN_OR_RETURN(const std::string path, call.device.files.Resolve(std::string(name)));
  StringAllocator contents;
  HR_RETURN_IF_ERROR(ReadFile(path, call.device.tensor_bytes_max, contents).status());
  return SetOutput(call, 0, Tensor(DType::kBytes, {}, std::move(contents.strings)));
}

Kernel DecodeRaw(Setup& setup) {
  return OnTensors([type = setup.attrs.TypeAt("out_type"),
                    is_little_endian = setup.attrs.Bool("little_endian", true)](Call& call) {
    HR_ASSIGN_OR_RETURN(const DType dtype, DTypeOf(type));
    const size_t item_size = ItemSize(dtype);
    if (item_size == 0) return Unsupported(dtype);
    const std::span<const std::string> strings = call.in(0).strings();
    const size_t size = strings.empty() ? 0 : strings[0].size();
    if (size % item_size != 0) {
      return InvalidArgument(size, " bytes are not a whole number of ", TypeName(type));
    }
    const Shape shape = Joined(call.in(0).shape(), {static_cast<int64_t>(size / item_size)});
    HR_ASSIGN_OR_RETURN(char* to, NewOutput(call, 0, dtype, shape));
    const bool is_complex = dtype == DType::kComplex64 || dtype == DType::kComplex128;
    const size_t word = is_complex ? item_size / 2 : item_size;
    for (const std::string& bytes : strings) {
      if (bytes.size() != size) {
        return InvalidArgument("the strings differ in length, ", size, " and ", bytes.size());
      }
      CopyBytes(bytes, to);
      for (size_t i = 0; !is_little_endian && i < size; i += word)
        std::reverse(to + i, to + i + word);
      to += size;
    }
    return Status();
  });
}

Kernel ParseTensor(Setup& setup) {
  const Type type = setup.attrs.TypeAt("out_type");
  setup.attrs.Refuse(DTypeOf(type).status());
  return OnTensors([type](Call& call) {
    HR_ASSIGN_OR_RETURN(const std::string_view bytes, OneString(call.in(0), "serialized"));
    tf::Tensor message;
    if (bytes.size() > kMessageBytesMax ||
        !message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
      return InvalidArgument("the input, of ", bytes.size(), " bytes, is not a serialized tensor");
    }
    if (const auto found = static_cast<Type>(message.type()); found != type) {
      return InvalidArgument("the tensor is of ", TypeName(found), ", not ", TypeName(type));
    }
    size_t room = std::min(call.device.tensor_bytes_max, kMessageBytesMax);
    HR_ASSIGN_OR_RETURN(call.outputs[0], DecodeValue(message, room));
    return CheckTensor(call.outputs[0]);
  });
}

bool Parse(std::string_view text, float* to) { return absl::SimpleAtof(Piece(text), to); }
bool Parse(std::string_view text, double* to) { return absl::SimpleAtod(Piece(text), to); }
bool Parse(std::string_view text, int32_t* to) { return absl::SimpleAtoi(Piece(text), to); }
bool Parse(std::string_view text, int64_t* to) { return absl::SimpleAtoi(Piece(text), to); }

Status ParseItem(std::string_view text, const Tensor& numbers, int64_t index) {
  return ForNumber(numbers.dtype(), [&]<typename T>(T) {
    if (Parse(text, Items<T>(numbers) + index)) return Status();
    return InvalidArgument(Quoted(text), " is not a number of type ", DTypeName(numbers.dtype()));
  });
}

Kernel ToNumber(Setup& setup) {
  RequireWide(setup, "out_type");
  return OnTensors([type = setup.attrs.TypeAt("out_type", Type::kFloat32)](Call& call) {
    HR_ASSIGN_OR_RETURN(const DType dtype, DTypeOf(type));
    HR_RETURN_IF_ERROR(NewOutput(call, 0, dtype, call.in(0).shape()).status());
    int64_t index = 0;
    for (const std::string& text : call.in(0).strings()) {
      HR_RETURN_IF_ERROR(ParseItem(text, call.outputs[0].tensor(), index++));
    }
    return Status();
  });
}

// The inputs after the rows are the defaults of the outputs. One without items is required.
class CsvDecoder {
 public:
  explicit CsvDecoder(AttrReader& attrs)
      : absent_(attrs.String("na_value", "")), chosen_(attrs.Ints("select_cols")) {
    const std::string delimiter = attrs.String("field_delim", ",");
    attrs.Require(delimiter.size() == 1, "field_delim", "one byte");
    dialect_ = {.delimiter = delimiter[0], .quoted = attrs.Bool("use_quote_delim", true)};
    if (!chosen_.empty() &&
        (chosen_.size() != attrs.Types("OUT_TYPE").size() || chosen_[0] < 0 ||
         std::ranges::adjacent_find(chosen_, std::greater_equal()) != chosen_.end())) {
      attrs.Refuse(
          InvalidArgument("the attr 'select_cols' must be a rising index for each output"));
    }
  }

  Status operator()(Call& call) const {
    const Shape& shape = call.in(0).shape();
    Texts texts{std::vector<std::vector<std::string>>(call.outputs.size())};
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      const Tensor& fallback = call.in(1 + i);
      if (Count(fallback) > 1) return InvalidArgument("column ", i, " has more than one default");
      if (!IsString(fallback.dtype())) {
        HR_RETURN_IF_ERROR(NewOutput(call, i, fallback.dtype(), shape).status());
      }
    }
    csv::Cells cells;
    for (int64_t row = 0; row < Count(shape); ++row) {
      if (const Status status = ReadRow(call, row, cells, texts); !status.ok()) {
        return WithContext(status, absl::StrCat("record ", row));
      }
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (!IsString(call.in(1 + i).dtype())) continue;
      call.outputs[i] = Tensor(DType::kBytes, shape, std::move(texts.columns[i]));
    }
    return {};
  }

 private:
  struct Texts {
    std::vector<std::vector<std::string>> columns;  // By output.
    size_t bytes = 0;
  };

  Status ReadRow(const Call& call, int64_t row, csv::Cells& cells, Texts& texts) const {
    const std::string& line = call.in(0).strings()[row];
    csv::RowScanner scanner(dialect_);
    if ((!scanner.Scan(line) && scanner.in_quotes()) || !cells.Split(line, dialect_).ok()) {
      return InvalidArgument("a quoted field must end with its quotation mark");
    }
    const size_t needed = chosen_.empty() ? call.outputs.size() : size_t{1} + chosen_.back();
    if (chosen_.empty() ? cells.size() != needed : cells.size() < needed) {
      return InvalidArgument("it has ", cells.size(), " fields, not ", needed);
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      const std::string_view cell = cells[chosen_.empty() ? i : chosen_[i]];
      const Tensor& fallback = call.in(1 + i);
      const bool is_absent = cell.empty() || cell == absent_;
      if (is_absent && Count(fallback) == 0) {
        return InvalidArgument("column ", i, " is empty, and has no default");
      }
      if (IsString(fallback.dtype())) {
        texts.bytes +=
            sizeof(std::string) +
            texts.columns[i].emplace_back(is_absent ? fallback.strings()[0] : cell).size();
        HR_RETURN_IF_ERROR(CheckBytes(call.device, DType::kBytes, call.in(0).shape(), texts.bytes));
      } else if (is_absent) {
        CopyBytes(fallback.data().view(),
                  Items<char>(call.outputs[i].tensor()) + row * fallback.data().size());
      } else if (const Status status = ParseItem(cell, call.outputs[i].tensor(), row);
                 !status.ok()) {
        return WithContext(status, absl::StrCat("column ", i));
      }
    }
    return {};
  }

  std::string absent_;
  std::vector<int64_t> chosen_;  // Empty: all columns.
  csv::Dialect dialect_;
};

Kernel DecodeCsv(Setup& setup) { return OnTensors(CsvDecoder(setup.attrs)); }

}  // namespace

constinit const OpTable kParsingOps = {
    {"ReadFile(filename: string) -> (contents: string)", Plain<ReadWholeFile>},
    {"DecodeRaw(bytes: string) -> (output: out_type)", DecodeRaw},
    {"ParseTensor(serialized: string) -> (output: out_type)", ParseTensor},
    {"StringToNumber(string_tensor: string) -> (output: out_type=float32)", ToNumber},
    {"DecodeCSV(records: string, record_defaults: list OUT_TYPE) -> (output: list OUT_TYPE)",
     DecodeCsv},
};

}  // namespace headrace::ops
