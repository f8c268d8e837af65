#include <archive.h>
#include <archive_entry.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zlib.h>
#include <zstd.h>

#include "headrace/base/random.h"
#include "headrace/formats/registry.h"
#include "headrace/io/checksum.h"
#include "headrace/io/decompress.h"
#include "headrace/io/file_testing.h"
#include "headrace/io/url.h"

namespace headrace {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr uint64_t kBytesMax = 1 << 20;

std::string Noise(Random& random, size_t size) {
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>('a' + random.Below(8));
  return bytes;
}

std::string Deflate(std::string data, int window_bits, int level, gz_header* header = nullptr) {
  z_stream stream{};
  deflateInit2(&stream, level, Z_DEFLATED, window_bits, 8, Z_DEFAULT_STRATEGY);
  if (header) deflateSetHeader(&stream, header);
  std::string packed(2 * data.size() + 100, '\0');
  stream.next_in = reinterpret_cast<Bytef*>(data.data());
  stream.avail_in = data.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  EXPECT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string Zlib(const std::string& data) { return Deflate(data, 15, 6); }

uLong Adler(const std::string& data) {
  return adler32(1, reinterpret_cast<const Bytef*>(data.data()), data.size());
}

// With every optional part of a header.
std::string Gzip(const std::string& data) {
  std::string text = "BC\x02\0ab"s;
  auto* bytes = reinterpret_cast<Bytef*>(text.data());
  gz_header header = {.extra = bytes, .extra_len = 6, .name = bytes, .comment = bytes, .hcrc = 1};
  return Deflate(data, 16 + 15, 6, &header);
}

std::string Zstd(const std::string& data) {
  std::string packed(ZSTD_compressBound(data.size()), '\0');
  ZSTD_CCtx* context = ZSTD_createCCtx();
  ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
  packed.resize(ZSTD_compress2(context, packed.data(), packed.size(), data.data(), data.size()));
  ZSTD_freeCCtx(context);
  return packed;
}

StatusOr<std::string> Unpack(std::string_view file, size_t chunk_bytes = 4096,
                             uint64_t bytes_max = kBytesMax) {
  const MemoryFile files(file, chunk_bytes);
  ByteReader bytes(files.Open());
  HR_RETURN_IF_ERROR(Decompress(bytes, bytes_max));
  HR_ASSIGN_OR_RETURN(const std::string_view all, bytes.Peek(2 * kBytesMax));
  return std::string(all);
}

std::string Fault(const Status& status) {
  EXPECT_EQ(status.code(), StatusCode::kDataLoss) << status;
  return Message(status);
}

TEST(RedactUrl, HidesUsersPasswordsAndQueries) {
  for (const auto& [url, shown] : {
           std::pair{"https://me:hush@host/a", "https://...@host/a"},
           {"https://hush@host:80/a@b", "https://...@host:80/a@b"},
           {"https://hush:@host/a", "https://...@host/a"},
           {"https://me:hu@sh@host/a", "https://...@host/a"},
           {"s3://key:hu/s?h@bucket/a", "s3://...@bucket/a"},
           {"HTTP://host:80?who=me@there", "HTTP://host:80?..."},
           {"https://host/a b?name='c d'&hush", "https://host/a b?..."},
           {"abfs://box@account/a?sv=1&sig=hush", "abfs://box@account/a?..."},
           {"abfs://box:hush@account/a", "abfs://box:...@account/a"},
       }) {
    EXPECT_EQ(RedactUrl(url), shown);
  }
}

TEST(RedactUrl, KeepsWhatIsNoSecret) {
  for (const char* path : {"", "/data/me:x@y/a?b=c", "s3://", "s3://bucket/what?.tar",
                           "s3://bucket/a?versionId=7", "hf://datasets/me/set@main/a",
                           "http://host:80/a@b", "http://[::1]:80/a@b", "ftp://host:"}) {
    EXPECT_EQ(RedactUrl(path), path);
  }
}

TEST(Decompress, JoinsMembersAndFramesHoweverTheyArrive) {
  Random random(1);
  const std::string first = Noise(random, 200'000);
  const std::string second = Noise(random, 3000);
  const std::string both = first + second;
  const std::string skippable = "\x53\x2a\x4d\x18\x03\0\0\0abc"s;
  const std::string zeros(700, '\0');
  for (const std::string& file :
       {absl::StrCat(Gzip(first), Gzip(""), Gzip(second), zeros), Zlib(both) + zeros,
        absl::StrCat(skippable, Zstd(first), skippable, Zstd(second), zeros)}) {
    for (const size_t chunk_bytes : {1, 7, 4096, 1 << 20}) {
      const StatusOr<std::string> data = Unpack(file, chunk_bytes);
      EXPECT_TRUE(data.ok() && *data == both) << chunk_bytes << data.status();
    }
  }
}

TEST(Decompress, KnowsZlibOfEveryLevelAndWindow) {
  Random random(2);
  for (const size_t size : {0, 5, 5000}) {
    const std::string data = Noise(random, size);
    for (const int level : {0, 1, 4, 6, 9}) {
      for (int bits = 9; bits <= 15; ++bits) {
        EXPECT_EQ(Unpack(Deflate(data, bits, level)).value_or("?"), data) << level << " " << bits;
      }
    }
  }
}

TEST(Decompress, LeavesTextThatStartsLikeAContainer) {
  Random random(3);
  for (const char* start : {"x^", "HK", "80", "8O", "XG", "Xf", "hC", "(S", "PAR1", "BZh9", "PK"}) {
    for (size_t size = 0; size < 1500; size += 1 + size / 16) {
      const std::string text = start + Noise(random, size);
      EXPECT_EQ(Unpack(text).value_or("?"), text);
    }
  }
}

TEST(Decompress, ReportsTruncationAndDamage) {
  Random random(4);
  const std::string data = Noise(random, 1000);
  for (const std::string& file : {Gzip(data), Zlib(data), Zstd(data)}) {
    for (size_t size = 4; size < file.size(); ++size) {
      EXPECT_THAT(Fault(Unpack(file.substr(0, size), 64).status()), HasSubstr("truncated"));
      std::string damaged = file;
      damaged[size] ^= static_cast<char>(1 << random.Below(8));
      const std::string read = Unpack(damaged, 64).value_or(data);
      // zlib's checksum is so weak that it misses one of these.
      EXPECT_TRUE(read == data || (file[0] == 'x' && Adler(read) == Adler(data))) << size;
    }
    for (const std::string& tail : {"?"s, "\0\0?"s, "other bytes"s}) {
      for (const size_t chunk_bytes : {1, 4096}) Fault(Unpack(file + tail, chunk_bytes).status());
    }
  }
}

TEST(Decompress, StopsAtTheLimit) {
  const std::string data(300'000, 'a');
  for (const std::string& file : {Gzip(data), Zlib(data), Zstd(data)}) {
    EXPECT_TRUE(Unpack(file, 4096, data.size()).ok());
    EXPECT_THAT(Fault(Unpack(file, 4096, data.size() - 1).status()),
                HasSubstr("max_decompressed_bytes="));
  }
}

template <typename Number>
std::string BytesOf(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string WithChecksum(const std::string& bytes) {
  return bytes + BytesOf(MaskedCrc().Add(bytes).value());
}

std::string TfRecord(const std::string& data) {
  return WithChecksum(BytesOf(uint64_t{data.size()})) + WithChecksum(data);
}

using Members = std::vector<std::pair<std::string, std::string>>;

// A name that ends in a slash is a folder.
std::string Tar(const Members& members, int (*set_format)(archive*)) {
  std::string file(kBytesMax, '\0');
  size_t size = 0;
  archive* writer = archive_write_new();
  set_format(writer);
  archive_write_set_bytes_per_block(writer, 0);
  archive_write_open_memory(writer, file.data(), file.size(), &size);
  for (const auto& [name, content] : members) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, name.c_str());
    archive_entry_set_filetype(entry, name.ends_with('/') ? AE_IFDIR : AE_IFREG);
    archive_entry_set_size(entry, std::ssize(content));
    EXPECT_EQ(archive_write_header(writer, entry), ARCHIVE_OK);
    archive_write_data(writer, content.data(), content.size());
    archive_entry_free(entry);
  }
  archive_write_free(writer);
  return file.substr(0, size);
}

std::string Flatten(const Element& value) {
  if (const auto* blob = value.As<Blob>()) return std::string(blob->data.view());
  const Nest& dict = *value.As<Nest>();
  std::string text;
  for (size_t i = 0; i < dict.items.size(); ++i) {
    text += std::get<std::string>(dict.keys[i]) + "=" + Flatten(dict.items[i]) + ";";
  }
  return text;
}

using Place = std::pair<uint64_t, uint64_t>;

using Kind = v1::Format::KindCase;
constexpr Kind kTfRecord = v1::Format::kTfrecord;
constexpr Kind kWebDataset = v1::Format::kWebdataset;

auto Open(Kind kind, ByteReader& bytes, const v1::Format& format, Cut from) {
  return std::ranges::find(FormatKinds(), kind, &FormatKind::number)->open(bytes, format, from);
}

struct Reading {
  Status status;
  std::vector<std::string> records;  // A bad one is "bad".
  std::vector<Place> starts;
  std::vector<Place> ends;
};

Reading Read(Kind kind, std::string_view file, size_t chunk_bytes, Place from = {},
             bool skip = false) {
  v1::Format format;
  format.mutable_limits()->set_record_bytes(kBytesMax);
  format.mutable_limits()->set_decompressed_bytes(kBytesMax);
  const MemoryFile files(file, chunk_bytes);
  ByteReader bytes(files.Open());
  Reading reading;
  reading.status = [&]() -> Status {
    HR_ASSIGN_OR_RETURN(const auto reader, Open(kind, bytes, format, {from.first, from.second}));
    while (true) {
      std::optional<Cut> start;
      if (skip) {
        HR_ASSIGN_OR_RETURN(start, reader->Skip());
      } else {
        HR_ASSIGN_OR_RETURN(const std::optional<Record> record, reader->Next());
        if (record) start = record->start;
        if (record) reading.records.push_back(record->value.ok() ? Flatten(*record->value) : "bad");
      }
      if (!start) return {};
      reading.starts.emplace_back(start->offset, start->record);
      reading.ends.emplace_back(reader->Tell().offset, reader->Tell().record);
    }
  }();
  return reading;
}

struct Case {
  Kind kind = kTfRecord;
  std::string file;
  std::vector<std::string> records;
};

// Each format and dialect, plain and compressed.
std::vector<Case> Cases(Random& random, size_t count) {
  Case records = {kTfRecord};
  Case samples = {kWebDataset};
  Members members = {{"./", ""}};
  for (size_t i = 0; i < count; ++i) {
    records.file += TfRecord(records.records.emplace_back(Noise(random, random.Below(3) * 150)));
    const std::string key = Noise(random, i % 2 == 0 ? 120 : 3) + "/v1.2/" + std::to_string(i);
    std::string& sample = samples.records.emplace_back("__key__=" + key + ";");
    for (const std::string& extension : {"cls"s, "seg.png"s}) {
      const std::string content = Noise(random, random.Below(3) * 256);
      members.emplace_back(absl::StrCat("./", key, ".", extension), content);
      absl::StrAppend(&sample, extension, "=", content, ";");
      if (random.Below(3) == 0) members.emplace_back("._" + extension, "metadata");
    }
  }
  std::vector<Case> cases = {records, {kTfRecord, Gzip(records.file), records.records}};
  for (auto* dialect : {archive_write_set_format_gnutar, archive_write_set_format_pax_restricted,
                        archive_write_set_format_pax, archive_write_set_format_ustar}) {
    samples.file = Tar(members, dialect);
    cases.push_back(samples);
  }
  cases.push_back({kWebDataset, Zstd(samples.file), samples.records});
  return cases;
}

template <typename T>
std::vector<T> From(const std::vector<T>& items, size_t first) {
  return {items.begin() + first, items.end()};
}

TEST(BinaryFormats, GoOnFromEveryCut) {
  Random random(5);
  for (const auto& [kind, file, records] : Cases(random, 20)) {
    const Reading whole = Read(kind, file, 1 << 20);
    ASSERT_EQ(whole.records, records) << whole.status;
    const Reading scan = Read(kind, file, 100, {}, /*skip=*/true);
    EXPECT_TRUE(scan.status.ok()) << scan.status;
    EXPECT_EQ(scan.starts, whole.starts);
    EXPECT_EQ(scan.ends, whole.ends);
    for (size_t i = 0; i < records.size(); ++i) {
      for (const auto& [cut, first] : {std::pair(whole.starts[i], i), {whole.ends[i], i + 1}}) {
        const Reading rest = Read(kind, file, 1 + random.Below(2000), cut);
        EXPECT_TRUE(rest.status.ok()) << rest.status;
        EXPECT_EQ(cut.second, first);
        EXPECT_EQ(rest.records, From(records, first));
        EXPECT_EQ(rest.ends, From(whole.ends, first));
      }
    }
  }
}

TEST(BinaryFormats, AHeaderThatPassesWithinAnArchivePassesAtACut) {
  std::string file = Tar({{"a.x", ""}, {"b.x", ""}}, archive_write_set_format_ustar);
  // The second member's device number is no number, but adds up to the same checksum.
  file.replace(512 + 337, 2, "@ ");
  const Reading whole = Read(kWebDataset, file, 4096);
  ASSERT_THAT(whole.records, ElementsAre("__key__=a;x=;", "__key__=b;x=;"));
  EXPECT_EQ(Read(kWebDataset, file, 4096, whole.starts[1]).records, From(whole.records, 1));
}

TEST(BinaryFormats, TruncationIsNeverAShortEnd) {
  Random random(6);
  for (const auto& [kind, file, records] : Cases(random, 2)) {
    const Reading whole = Read(kind, file, 4096);
    for (size_t size = 1; size < file.size(); ++size) {
      // Nothing marks the end of a plain TFRecord file.
      if (kind == kTfRecord && file[0] != '\x1f' && size == whole.ends[0].first) continue;
      const std::string_view part = std::string_view(file).substr(0, size);
      const Reading reading = Read(kind, part, 700);
      if (reading.status.ok()) {
        ASSERT_EQ(reading.records, records) << size;
        continue;
      }
      ASSERT_THAT(Fault(reading.status), HasSubstr("truncated")) << size;
      ASSERT_TRUE(std::equal(reading.records.begin(), reading.records.end(), records.begin()));
      ASSERT_FALSE(Read(kind, part, 700, {}, /*skip=*/true).status.ok()) << size;
    }
  }
}

TEST(BinaryFormats, DamageIsADataError) {
  Random random(7);
  for (const auto& [kind, file, records] : Cases(random, 4)) {
    for (int round = 0; round < 1000; ++round) {
      std::string damaged = file;
      for (uint64_t i = random.Below(3); i < 3; ++i) {
        damaged[random.Below(file.size())] = static_cast<char>(random.Next());
      }
      const Reading reading = Read(kind, damaged, 700);
      if (!reading.status.ok()) Fault(reading.status);
      // A tar archive has no checksum for its members' content.
      if (kind != kTfRecord) continue;
      ASSERT_TRUE(!reading.status.ok() || reading.records.size() == records.size());
      for (size_t i = 0; i < reading.records.size(); ++i) {
        ASSERT_THAT(reading.records[i], testing::AnyOf(records[i], "bad"));
      }
    }
  }
}

TEST(BinaryFormats, AStartThatLooksCompressedStillReads) {
  for (const size_t length : {0x8b1f, 0x9c78, 0x0178}) {
    const std::string data(length, 'a');
    EXPECT_THAT(Read(kTfRecord, TfRecord(data), 4096).records, ElementsAre(data));
  }
  const std::string file = Tar({{"BZh91AY&SY.a", "b"}}, archive_write_set_format_ustar);
  EXPECT_THAT(Read(kWebDataset, file, 4096).records, ElementsAre("__key__=BZh91AY&SY;a=b;"));
}

TEST(BinaryFormats, ARecordAboveTheLimitIsRefusedWithoutDecompressingIt) {
  Random random(1);
  const std::string large = Noise(random, 400'000);
  const std::string tar = Tar({{"a.bin", large}, {"b.bin", "b"}}, archive_write_set_format_pax);
  v1::Format format;
  format.mutable_limits()->set_record_bytes(1000);
  format.mutable_limits()->set_decompressed_bytes(kBytesMax);
  for (const auto& [kind, plain] :
       {std::pair{kWebDataset, tar}, std::pair{kTfRecord, TfRecord(large)}}) {
    const MemoryFile file(Gzip(plain), 1000);
    ByteReader bytes(file.Open());
    const auto reader = Open(kind, bytes, format, {}).value();
    reader->StopAtBadRecord();
    const Record record = reader->Next().value().value();
    EXPECT_THAT(Message(record.value.status()), testing::HasSubstr("max_record_bytes="));
    EXPECT_LT(file.bytes_read(), file.size() * 3 / 4);
  }
}

TEST(BinaryFormats, AHugeLengthIsNeitherAllocatedNorAnEnd) {
  for (const uint64_t length : {uint64_t{1} << 50, UINT64_MAX}) {
    const Reading reading = Read(kTfRecord, WithChecksum(BytesOf(length)) + "abc", 4096);
    EXPECT_THAT(reading.records, testing::Each("bad"));
    Fault(reading.status);
  }
}

}  // namespace
}  // namespace headrace
