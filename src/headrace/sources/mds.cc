// mds: the samples of MosaicML's shards. A shard is the number of its samples, the offset of each
// and of its own end (all uint32), a JSON text that index.json repeats, and the samples.
#include <algorithm>
#include <array>

#include "headrace/base/host_limits.h"
#include "headrace/formats/arrays/mds_sample.h"
#include "headrace/io/url.h"
#include "headrace/pipeline/identity.h"
#include "headrace/pipeline/range_reader.h"
#include "headrace/pipeline/registry.h"

namespace headrace::mds {
namespace {

// What index.json says of a shard.
struct Shard {
  uint64_t OffsetsEnd() const { return 4 * (samples + 2); }

  uint64_t first = 0;  // The index of its first sample.
  uint64_t samples = 0;
  uint64_t bytes = 0;
  uint64_t packed_bytes = 0;  // Zero unless its file is compressed.
};

class MdsSource final : public IndexedSource {
 public:
  MdsSource(const v1::Source& source, std::vector<FileInfo> files, std::vector<Shard> shards,
            SampleDecoder decoder, std::shared_ptr<const UrlReader> urls)
      : shards_(std::move(shards)),
        is_counted_(shards_.size()),
        decoder_(std::move(decoder)),
        reader_(source, std::move(files), std::move(urls)) {}

  Status Unpack(std::shared_ptr<DiskCache> cache) {
    std::vector<uint64_t> sizes;
    sizes.reserve(shards_.size());
    for (const Shard& shard : shards_) sizes.push_back(shard.packed_bytes);
    return WithContext(reader_.Unpack(std::move(sizes), std::move(cache)), "mds");
  }

 private:
  // What a shard says of one sample.
  struct Entry {
    size_t shard = 0;
    uint32_t shard_samples = 0;
    std::array<uint32_t, 2> offsets{};
  };

  size_t ShardOf(uint64_t index) const {
    return std::ranges::upper_bound(shards_, index, {}, &Shard::first) - shards_.begin() - 1;
  }

  Status Gather(Samples& samples, const Context& context) const override {
    return WithContext(Read(samples, context), "mds");
  }

  Status Read(Samples& samples, const Context& context) const {
    std::vector<Entry> entries(samples.size());
    std::vector<RangeReader::Piece> pieces;
    for (size_t i = 0; i < samples.size(); ++i) {
      Entry& entry = entries[i];
      entry.shard = ShardOf(samples[i].origin.index);
      const Shard& shard = shards_[entry.shard];
      entry.shard_samples = shard.samples;
      if (!is_counted_[entry.shard]) {
        pieces.push_back({entry.shard, 0, {reinterpret_cast<char*>(&entry.shard_samples), 4}});
      }
      pieces.push_back({entry.shard,
                        4 * (1 + samples[i].origin.index - shard.first),
                        {reinterpret_cast<char*>(entry.offsets.data()), 8}});
    }
    HR_RETURN_IF_ERROR(reader_.Read(std::exchange(pieces, {}), context.stop));
    uint64_t total = 0;
    for (size_t i = 0; i < samples.size(); ++i) {
      HR_RETURN_IF_ERROR(CheckEntry(entries[i], samples[i].origin.index));
      total += entries[i].offsets[1] - entries[i].offsets[0];
    }
    HR_RETURN_IF_ERROR(CheckMemoryAvailable(total));
    for (size_t i = 0; i < samples.size(); ++i) {
      const auto [start, end] = entries[i].offsets;
      HR_ASSIGN_OR_RETURN(Buffer bytes, context.scratch.Allocate(end - start));
      pieces.push_back({entries[i].shard, start, {bytes.data(), bytes.size()}});
      samples[i].value = Element(Blob{Blob::Kind::kBytes, std::move(bytes)});
    }
    return reader_.Read(std::move(pieces), context.stop);
  }

  Status CheckEntry(const Entry& entry, uint64_t index) const {
    const Shard& shard = shards_[entry.shard];
    if (entry.shard_samples != shard.samples) {
      return DataError(RedactUrl(Label(index)), ": it claims ", entry.shard_samples,
                       " samples, and index.json ", shard.samples);
    }
    is_counted_[entry.shard] = true;
    const auto [start, end] = entry.offsets;
    const bool is_last = index + 1 == shard.first + shard.samples;
    if (start >= shard.OffsetsEnd() && start <= end &&
        (is_last ? end == shard.bytes : end <= shard.bytes)) {
      return {};
    }
    return DataError(Place(index), ": its offsets, ", start, " and ", end,
                     ", do not fit a shard of ", shard.samples, " samples and ", shard.bytes,
                     " bytes");
  }

  StatusOr<Element> Load(const Sample& sample, const Context&) const override {
    StatusOr<Element> value = decoder_.Decode(sample.value.As<Blob>()->data);
    if (value.ok()) return value;
    return WithContext(value.status(), "mds: " + Place(sample.origin.index));
  }

  std::string Place(uint64_t index) const {
    return absl::StrCat(RedactUrl(Label(index)), ", sample ",
                        index - shards_[ShardOf(index)].first);
  }
  std::string Label(uint64_t index) const override { return reader_.info(ShardOf(index)).path; }
  StatusOr<FilePlaces> FindInFiles(uint64_t index, const Context&) const override {
    return FilePlaces{{.path = Label(index), .record = index - shards_[ShardOf(index)].first}};
  }

  std::vector<Shard> shards_;
  // Whether a shard's own count has been compared with that of index.json.
  mutable std::vector<std::atomic<bool>> is_counted_;
  SampleDecoder decoder_;
  RangeReader reader_;
};

// `table` has the samples, the bytes and the packed bytes of each shard.
StatusOr<std::vector<Shard>> ListShards(std::span<const std::string> paths,
                                        std::span<const int64_t> table) {
  if (table.size() != 3 * paths.size()) return MismatchedData();
  std::vector<Shard> shards;
  for (size_t i = 0, first = 0; i < paths.size(); first += table[3 * i++]) {
    const Shard& shard = shards.emplace_back(Shard{first, static_cast<uint64_t>(table[3 * i]),
                                                   static_cast<uint64_t>(table[3 * i + 1]),
                                                   static_cast<uint64_t>(table[3 * i + 2])});
    if (shard.samples == 0 || std::max(shard.samples, shard.bytes) > UINT32_MAX ||
        shard.OffsetsEnd() > shard.bytes) {
      return DataError(RedactUrl(paths[i]), ": index.json gives it ", table[3 * i], " samples in ",
                       table[3 * i + 1], " bytes, which no shard can have");
    }
  }
  return shards;
}

Status Check(const v1::Source& source) { return SampleDecoder::Create(source.mds()).status(); }

void Identify(v1::Source& source, const Attachments& attachments, v1::ValueDigest&) {
  AddSampledFiles(source, "", attachments.StringsAt(source.mds().paths()));
}

StatusOr<Source> Build(SourceSetup& setup) {
  const v1::Source::Mds& mds = setup.source.mds();
  const std::span<const std::string> paths = setup.StringsAt(mds.paths());
  HR_ASSIGN_OR_RETURN(std::vector<Shard> shards, ListShards(paths, setup.IntegersAt(mds.shards())));
  if (setup.source.length() != (shards.empty() ? 0 : shards.back().first + shards.back().samples)) {
    return MismatchedData();
  }
  std::vector<FileInfo> files;
  files.reserve(paths.size());
  for (size_t i = 0; i < paths.size(); ++i) files.push_back({paths[i], shards[i].bytes});
  HR_ASSIGN_OR_RETURN(SampleDecoder decoder, SampleDecoder::Create(mds));
  HR_ASSIGN_OR_RETURN(auto urls, setup.UrlsAt(mds.has_open(), mds.open()));
  auto source = std::make_shared<MdsSource>(setup.source, std::move(files), std::move(shards),
                                            std::move(decoder), std::move(urls));
  HR_RETURN_IF_ERROR(source->Unpack(setup.disk_cache));
  return AsSource(std::move(source));
}

const bool kRegistered = RegisterSource(v1::Source::kMds, {.name = "mds",
                                                           .access = Access::kRandom,
                                                           .has_files = false,
                                                           .identify = Identify,
                                                           .build = Build,
                                                           .check = Check});

}  // namespace
}  // namespace headrace::mds
