// Token files, Megatron's indexes and the samples of MDS shards.
#include "headrace/formats/arrays/mds_sample.h"
#include "headrace/formats/arrays/token_file.h"
#include "headrace/tensor/codec.h"
#include "target.h"

namespace headrace::fuzz {
namespace {

using namespace std::string_literals;

template <typename T>
std::string BytesOf(std::initializer_list<T> numbers) {
  return {reinterpret_cast<const char*>(numbers.begin()), numbers.size() * sizeof(T)};
}

bool ReadMegatronIndex(std::string_view bytes) {
  constexpr uint64_t kBinBytes = 1000;
  const auto index = tokens::MegatronIndex::Parse(bytes, bytes.size());
  if (!index.ok()) return false;
  Require(index->BoundAt(index->bounds) <= bytes.size(), "an index's entries are in its file");
  const auto extent = tokens::JoinSequences(bytes.substr(index->LengthAt(0), 4 * index->sequences),
                                            bytes.substr(index->OffsetAt(0), 8 * index->sequences),
                                            index->dtype, kBinBytes);
  Require(!extent.ok() || (extent->offset <= kBinBytes &&
                           extent->count <= (kBinBytes - extent->offset) / ItemSize(index->dtype)),
          "sequences are in their .bin file");
  return extent.ok();
}

bool RunTokens(uint8_t choice, std::string_view bytes) {
  if (choice % 3 == 0) return ReadMegatronIndex(bytes);
  const std::string start(
      bytes.substr(0, tokens::StartBytes(bytes.substr(0, tokens::kStartBytes))));
  const auto extent = tokens::FindTokens(
      start, bytes.size(), choice % 3 == 1 ? std::optional(DType::kUint16) : std::nullopt);
  Require(!extent.ok() || extent->offset + extent->count * ItemSize(extent->dtype) == bytes.size(),
          "the tokens go to the file's end");
  return extent.ok();
}

std::vector<Input> TokenSeeds() {
  const std::string header = "{'descr': '<u2', 'fortran_order': False, 'shape': (2,), }\n";
  return {
      {0, "MMIDIDX\0\0"s + BytesOf<uint64_t>({1}) + "\x08" + BytesOf<uint64_t>({2, 2}) +
              BytesOf<int32_t>({3, 4}) + BytesOf<int64_t>({0, 6, 0, 2})},
      {1, "abcdef"},
      {2, BytesOf<int32_t>({20240520, 1, 2}) + std::string(1012, '\0') + "abcd"},
      {2, BytesOf<int32_t>({20240801, 7, 1}) + std::string(1012, '\0') + "abcd"},
      {2, "\x93NUMPY\1\0"s + BytesOf({static_cast<uint16_t>(header.size())}) + header + "abcd"}};
}

// The input is a column's encoding, a line end and a sample. An odd choice fixes the column's size.
bool RunMds(uint8_t choice, std::string_view bytes) {
  const size_t line_end = bytes.find('\n');
  if (line_end == std::string_view::npos) return false;
  v1::Source::Mds mds;
  mds.set_allows_pickles(true);
  v1::Source::Mds::Column& column = *mds.add_columns();
  column.set_encoding(std::string(bytes.substr(0, line_end)));
  if (choice % 2 == 1) column.set_size(choice / 2);
  const auto decoder = mds::SampleDecoder::Create(mds);
  if (!decoder.ok()) return false;
  const auto value = decoder->Decode(Buffer::Adopt(std::string(bytes.substr(line_end + 1))));
  if (value.ok()) Encode("", {&*value, 1});  // It reads all of the value's memory.
  return value.ok();
}

std::vector<Input> MdsSeeds() {
  const auto sized = [](const std::string& value) {
    return BytesOf({static_cast<uint32_t>(value.size())}) + value;
  };
  const std::string image = BytesOf<uint32_t>({2, 1, 3}) + "RGBabcdef";
  return {{17, "int\n12345678"},
          {9, "float32\n1234"},
          {25, "ndarray:int16:2,3\n123456789012"},
          {0, "ndarray:uint8\n" + sized("\x08\2\1ab")},
          {0, "ndarray\n" + sized("\x10\5\2\0abcd"s)},
          {0, "str\n" + sized("naïve")},
          {0, "str_int\n" + sized("-12")},
          {0, "str_float\n" + sized("1e-3")},
          {0, "json\n" + sized(R"({"a": [1, null, "b"]})")},
          {0, "pil\n" + sized(image)},
          {0, "list[pil]\n" + sized(BytesOf<uint32_t>({0, 1}) + sized(image))},
          {0, "jpeg_array\n" + sized(BytesOf<uint32_t>({2, 1, 2}) + "abc")}};
}

}  // namespace

const Target kTokens = {"tokens", RunTokens, TokenSeeds};
const Target kMds = {"mds", RunMds, MdsSeeds};

}  // namespace headrace::fuzz
