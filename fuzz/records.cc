// Files of records. What one gives must not depend on how it arrives, is cut or is resumed.
#include <archive.h>
#include <archive_entry.h>
#include <bzlib.h>
#include <google/protobuf/text_format.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "headrace/base/random.h"
#include "headrace/formats/index_builder.h"
#include "headrace/formats/record_file.h"
#include "headrace/io/checksum.h"
#include "headrace/io/file_testing.h"
#include "headrace/tensor/codec.h"
#include "target.h"

namespace headrace::fuzz {
namespace {

using namespace std::string_literals;

StatusOr<std::unique_ptr<RecordFile>> Records(const MemoryFile& file, const v1::Format& format,
                                              const Span& span) {
  return RecordFile::Open(format, file.Open({"file", file.size()}), span);
}

struct Reading {
  std::vector<std::string> records;  // Each one's offset, and its value unless it is bad.
  std::vector<Cut> cuts;             // After each.
  bool ended = false;                // Otherwise the file is damaged.
  bool sound = true;                 // No record is bad.
};

std::string TextOf(const Record& record) {
  std::string text = absl::StrCat(record.start.offset, ":");
  if (record.value.ok()) text += Encode("", {&*record.value, 1})[0].view();
  return text;
}

Reading Read(const MemoryFile& file, const v1::Format& format, const Span& span) {
  constexpr size_t kRecordsMax = 200;
  Reading reading;
  const auto records = Records(file, format, span);
  while (records.ok() && reading.records.size() < kRecordsMax) {
    const StatusOr<std::optional<Record>> record = (*records)->Next();
    reading.ended = record.ok() && !*record;
    if (!record.ok() || reading.ended) break;
    reading.records.push_back(TextOf(**record));
    reading.sound &= (*record)->value.ok();
    reading.cuts.push_back((*records)->Tell());
  }
  return reading;
}

std::vector<std::string> ReadInParts(const MemoryFile& file, const v1::Format& format,
                                     uint64_t spacing) {
  std::vector<Cut> cuts = Records(file, format, {}).value()->FindCuts(spacing, [] {}).value();
  cuts.push_back({kFileEnd});
  std::vector<std::string> records;
  Cut from;
  for (const Cut& cut : cuts) {
    const Reading part = Read(file, format, {std::exchange(from, cut), cut.offset});
    records.insert(records.end(), part.records.begin(), part.records.end());
  }
  return records;
}

// From the last record to the first, with one reader.
void CheckIndex(const MemoryFile& file, const v1::Format& format, std::string_view bytes,
                const Reading& whole) {
  static ThreadPool threads("fuzz", 0);
  ScanProgress progress;
  const StatusOr<RecordIndex> index =
      BuildIndex(format, file.Open({"file", file.size()}), {file.size()}, threads, progress);
  Require(index.ok() && index->records() == whole.records.size(), "an index has every record");
  if (!index->is_plain()) return;
  const auto reader = Records(file, format, {}).value();
  for (uint64_t number = index->records(); number-- > 0;) {
    std::vector<RecordPlace> places;
    Require(index->Find({&number, 1}, places).ok(), "an index finds its records");
    const auto [start, end] = places[0];
    const auto record =
        reader->ReadExcerpt(start, Buffer::CopyOf(bytes.substr(start.offset, end - start.offset)));
    Require(record.ok() && *record && TextOf(**record) == whole.records[number],
            "a record is the same when it is read alone");
  }
}

bool Check(const v1::Format& format, std::string_view bytes) {
  Random random(MaskedCrc().Add(bytes).value());
  const MemoryFile file(bytes, 1 << 20, 1 << 20);
  const Reading whole = Read(file, format, {});
  // A damaged state may name any place.
  Read(file, format, {{random.Below(bytes.size() + 2), random.Next()}});
  Read(file, format, {{random.Next() >> random.Below(3)}});

  const size_t chunk_bytes = 1 + random.Below(bytes.size() / 8 + 1);
  const MemoryFile trickle(bytes, chunk_bytes, chunk_bytes);
  const Reading slow = Read(trickle, format, {});
  Require(slow.ended == whole.ended, "damage is seen in chunks of any size");
  if (!whole.ended) return false;
  Require(slow.records == whole.records, "chunks of any size give the same records");
  Require(ReadInParts(file, format, 1 + bytes.size() / (2 + random.Below(3))) == whole.records,
          "a file's parts have its records");
  CheckIndex(file, format, bytes, whole);
  if (whole.records.empty()) return false;
  const size_t last = random.Below(whole.records.size());
  const Reading rest = Read(trickle, format, {whole.cuts[last]});
  Require(
      rest.ended && std::ranges::equal(rest.records, std::span(whole.records).subspan(last + 1)),
      "a reader goes on from a cut with the records that follow");
  return whole.sound;
}

std::vector<v1::Format> Formats(std::initializer_list<const char*> texts) {
  std::vector<v1::Format> formats;
  for (const char* text : texts) {
    v1::Format& format = formats.emplace_back();
    Require(google::protobuf::TextFormat::ParseFromString(text, &format), text);
    format.mutable_limits()->set_record_bytes(600);
    format.mutable_limits()->set_decompressed_bytes(1 << 15);
    format.mutable_limits()->set_nesting(kNestingMax);
  }
  return formats;
}

std::string Deflate(std::string data, int window_bits) {
  z_stream stream{};
  deflateInit2(&stream, 6, Z_DEFLATED, window_bits, 8, Z_DEFAULT_STRATEGY);
  std::string packed(data.size() + 100, '\0');
  stream.next_in = reinterpret_cast<Bytef*>(data.data());
  stream.avail_in = data.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string Xz(const std::string& data) {
  std::string packed(lzma_stream_buffer_bound(data.size()), '\0');
  size_t size = 0;
  Require(lzma_easy_buffer_encode(0, LZMA_CHECK_NONE, nullptr,
                                  reinterpret_cast<const uint8_t*>(data.data()), data.size(),
                                  reinterpret_cast<uint8_t*>(packed.data()), &size,
                                  packed.size()) == LZMA_OK,
          "xz packs a seed");
  return packed.substr(0, size);
}

std::string Bzip2(std::string data) {
  std::string packed(2 * data.size() + 600, '\0');
  unsigned size = packed.size();
  BZ2_bzBuffToBuffCompress(packed.data(), &size, data.data(), data.size(), 1, 0, 0);
  return packed.substr(0, size);
}

std::string Zip(const std::string& data) {
  std::string packed(2 * data.size() + 600, '\0');
  size_t size = 0;
  archive* writer = archive_write_new();
  archive_write_set_format_zip(writer);
  archive_write_set_bytes_in_last_block(writer, 1);
  archive_write_open_memory(writer, packed.data(), packed.size(), &size);
  archive_entry* entry = archive_entry_new();
  archive_entry_set_pathname(entry, "data");
  archive_entry_set_filetype(entry, AE_IFREG);
  archive_write_header(writer, entry);
  archive_write_data(writer, data.data(), data.size());
  archive_entry_free(entry);
  archive_write_free(writer);
  return packed.substr(0, size);
}

void AddCompressed(const Input& plain, std::vector<Input>& seeds) {
  const auto [choice, bytes] = plain;
  std::string zstd(ZSTD_compressBound(bytes.size()), '\0');
  zstd.resize(ZSTD_compress(zstd.data(), zstd.size(), bytes.data(), bytes.size(), 1));
  const std::string gzip = Deflate(bytes.substr(0, 9), 31) + Deflate(bytes.substr(9), 31);
  seeds.insert(seeds.end(), {{choice, zstd}, {choice, gzip}, {choice, Deflate(bytes, 15)}});
  seeds.insert(seeds.end(), {{choice, Xz(bytes)}, {choice, Bzip2(bytes)}, {choice, Zip(bytes)}});
}

// A mutation seldom leaves a checksum right, so these two put them right.
std::string SealTfRecords(std::string file) {
  const auto seal = [&](size_t start, size_t size) {
    const uint32_t checksum = MaskedCrc().Add({file.data() + start, size}).value();
    std::memcpy(file.data() + start + size, &checksum, sizeof checksum);
  };
  for (uint64_t at = 0, length = 0; at + 16 <= file.size(); at += 16 + length) {
    std::memcpy(&length, file.data() + at, sizeof length);
    seal(at, 8);
    if (length > file.size() - at - 16) break;
    seal(at + 12, length);
  }
  return file;
}

std::string SealTar(std::string file) {
  for (size_t at = 0; at + 512 <= file.size(); at += 512) {
    if (file.compare(at + 257, 5, "ustar") != 0) continue;
    file.replace(at + 148, 8, 8, ' ');
    unsigned sum = 0;
    for (const uint8_t byte : file.substr(at, 512)) sum += byte;
    std::snprintf(file.data() + at + 148, 8, "%06o", sum);
  }
  return file;
}

std::string Tar(int dialect, std::initializer_list<std::string> names) {
  std::string file(1 << 13, '\0');
  size_t size = 0;
  archive* writer = archive_write_new();
  archive_write_set_format(writer, dialect);
  archive_write_set_bytes_per_block(writer, 0);
  archive_write_open_memory(writer, file.data(), file.size(), &size);
  for (const std::string& name : names) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, name.c_str());
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, name.ends_with("cls") ? 0 : 3);
    archive_write_header(writer, entry);
    archive_write_data(writer, "abc", 3);
    archive_entry_free(entry);
  }
  archive_write_free(writer);
  return file.substr(0, size);
}

bool RunBinary(uint8_t choice, std::string_view bytes) {
  static const std::vector formats =
      Formats({"tfrecord {}", "webdataset {}",
               "webdataset { fields: ['png;jpg', 'cls'] fills { field: 'cls' } }"});
  const v1::Format& format = formats[choice % 128 % formats.size()];
  if (choice < 128) return Check(format, bytes);
  return Check(format, (format.has_tfrecord() ? SealTfRecords : SealTar)(std::string(bytes)));
}

std::vector<Input> BinarySeeds() {
  std::string records;
  for (const char length : {3, 0, 40}) {
    records += length + std::string(11, '\0') + std::string(length + 4, 'a');
  }
  const std::string long_name = std::string(110, 'n') + ".jpg";
  std::vector<Input> seeds = {
      {0, SealTfRecords(records)},
      {1, Tar(ARCHIVE_FORMAT_TAR_USTAR, {"./a.JPG", "a.cls", "__meta__/x.y", "b/c.d.cls"})},
      {128, records},
      {129, Tar(ARCHIVE_FORMAT_TAR_GNUTAR, {"a.cls", long_name})},
      {130, Tar(ARCHIVE_FORMAT_TAR_PAX_RESTRICTED, {long_name, "b.cls", "b.jpg"})}};
  for (const int plain : {0, 1}) AddCompressed(seeds[plain], seeds);
  return seeds;
}

bool RunText(uint8_t choice, std::string_view bytes) {
  static const std::vector formats = Formats(
      {"text_lines {}", "text_lines { keep_blank: true } encoding: 'shift_jis'", "jsonl {}",
       "jsonl { fields: ['a', 'c'] }", "csv {}",
       "csv { names: ['a', 'b'] delimiter: ';' decimal: ',' columns { name: 'a' type: FLOAT64 } }",
       "csv { columns { name: 'a' type: INT64 fill: '0' } columns { name: 'b' type: BOOL } }",
       "csv { skip_rows: 1 unquoted: true fields: 'b' } encoding: 'cp1258'",
       R"(jsonl { keys { name: 'a' type: INT16 fill: '[]' }
                  keys { name: 'b' keys { name: 'c' type: TEXT } fill: '{"c": NaN}' }
                  replaces_surrogates: true line_ends: ANY })",
       "csv { columns { name: 'a' type: FLOAT16 fill: '0' } missing: '?' unquoted: false }"});
  return Check(formats[choice % formats.size()], bytes);
}

std::vector<Input> TextSeeds() {
  std::vector<Input> seeds = {
      {0, "\xef\xbb\xbfone\r\n\ntwo \xc3\xa9\rthree"},
      {0, "\xff\xfeo\0\n\0\x3d\xd8\0\xde\n\0"s},
      {0, "\0\0\xfe\xff\0\0\0o\0\0\0\n"s},
      {1, "\x82\xa0\n\n\x93\xfa\n"},
      {2, "{\"a\": [1, -2.5e3, null, NaN], \"b\": {\"c\": \"\\u00e9\\n\"}}\n\n[true]\n7\n"},
      {3, "{\"a\": 1, \"b\": 2, \"c\": []}\r\n{\"c\": \"x\", \"a\": {}}"},
      {4, "a,b,c\n1,\"x \"\"y\"\"\nz\",3\r\n4,5,6\n"},
      {4, "A long title\n\nx; y\n1; \"2\"\n3; 4\n"},
      {4, "sep=|\n|a|\n0|1|\n"},
      {5, "1,5;x\n-2e3;y\n"},
      {6, "a\tb\n3.0\tyes\n\t0\n"},
      {7, "notes\na,b\n\"1,a\xec\n"},
      {2, "{\"a\": 1, \"b\": {\"c\": 0.5}}\n{\"b\": {\"c\": 1}, \"a\": 9223372036854775808}\n"},
      {8, "{\"a\": [[1, 2], [\"3\", 4.0]]}\r{\"a\": [[1], []], \"b\": [{\"c\": \"\\ud83d\"}]}\n"},
      {9, "a,b,,\n?,x,,\nNA,y\rz,w,\n1e3,,,\n"}};
  for (const int plain : {1, 6}) AddCompressed(seeds[plain], seeds);
  return seeds;
}

bool RunJson(uint8_t choice, std::string_view bytes) {
  static const std::vector formats = Formats({"json {}", "json { array_key: 'a' }"});
  return Check(formats[choice % formats.size()], bytes);
}

std::vector<Input> JsonSeeds() {
  std::vector<Input> seeds = {{0, R"( [{"a": "],\\", "b": [1, {}]}, 2.5 ,"\"", [] ] )"},
                              {1, R"({"b": {"a": [1]}, "a": [{"x": 1}, {"x": 1.5}], "c": 0})"}};
  AddCompressed(seeds[0], seeds);
  return seeds;
}

}  // namespace

const Target kJsonRecords = {"json_records", RunJson, JsonSeeds};
const Target kBinaryRecords = {"binary_records", RunBinary, BinarySeeds};
const Target kTextRecords = {"text_records", RunText, TextSeeds};

}  // namespace headrace::fuzz
