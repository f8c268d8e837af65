#include "headrace/formats/checkpoint/bundle_index.h"

#include <bit>

#include "absl/strings/escaping.h"
#include "headrace/formats/checkpoint/sorted_table.h"
#include "headrace/proto/checkpoint.pb.h"

namespace headrace::bundle {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int32_t kVersion = 1;
constexpr int32_t kShardsMax = 99'999;  // A file's name has five digits for the number.

// Big-endian two's complement in as few bytes as will do, so that numbers sort as their bytes. The
// top bits, one for each byte, are flipped.
void AppendOrdered(int64_t number, std::string& key) {
  const int bytes = std::bit_width(static_cast<uint64_t>(number < 0 ? ~number : number)) / 7 + 1;
  const __uint128_t marks = ((__uint128_t{1} << bytes) - 1) << (7 * bytes);
  const __uint128_t code = static_cast<__uint128_t>(number) ^ marks;
  for (int i = bytes - 1; i >= 0; --i) key += static_cast<char>(code >> (8 * i));
}

std::string EncodeEntry(const Entry& entry) {
  checkpoint::Entry message;
  message.set_type(entry.type);
  checkpoint::Entry::Shape& shape = *message.mutable_shape();
  for (const int64_t size : entry.shape) shape.add_axes()->set_size(size);
  message.set_shard(entry.shard);
  message.set_offset(entry.offset);
  message.set_size(entry.size);
  message.set_checksum(entry.checksum);
  for (const Slice& slice : entry.slices) {
    checkpoint::Entry::Slice& extents = *message.add_slices();
    for (size_t axis = 0; axis < slice.sizes.size(); ++axis) {
      checkpoint::Entry::Slice::Extent& extent = *extents.add_extents();
      extent.set_start(slice.starts[axis]);
      if (slice.sizes[axis] != Slice::kAll) extent.set_size(slice.sizes[axis]);
    }
  }
  return message.SerializeAsString();
}

// None if it is malformed.
std::optional<Entry> DecodeEntry(const std::string& bytes, int32_t shards) {
  checkpoint::Entry message;
  if (!message.ParseFromString(bytes)) return std::nullopt;
  Entry entry{.type = message.type(),
              .shard = message.shard(),
              .offset = message.offset(),
              .size = message.size(),
              .checksum = message.checksum()};
  for (const auto& axis : message.shape().axes()) entry.shape.push_back(axis.size());
  if (entry.shape.size() > kRankMax || !ItemCount(entry.shape) || entry.shard < 0 ||
      entry.shard >= shards || entry.offset < 0 || entry.size < 0) {
    return std::nullopt;
  }
  for (const auto& extents : message.slices()) {
    Slice& slice = entry.slices.emplace_back();
    for (const auto& extent : extents.extents()) {
      slice.starts.push_back(extent.start());
      slice.sizes.push_back(extent.has_size() ? extent.size() : Slice::kAll);
    }
    if (!slice.ShapeIn(entry.shape).ok()) return std::nullopt;
  }
  return entry;
}

}  // namespace

StatusOr<Shape> Slice::ShapeIn(const Shape& whole) const {
  Shape shape = sizes;
  bool fits = sizes.size() == whole.size();
  for (size_t axis = 0; fits && axis < whole.size(); ++axis) {
    if (sizes[axis] == kAll) shape[axis] = whole[axis];
    fits = starts[axis] >= 0 && shape[axis] >= 0 && shape[axis] <= whole[axis] &&
           starts[axis] <= whole[axis] - shape[axis];
  }
  if (fits) return shape;
  return InvalidArgument("a slice of ", ShapeText(sizes), " at ", ShapeText(starts),
                         " is not within ", ShapeText(whole));
}

std::string SliceKey(const std::string& name, const Slice& slice) {
  std::string key(1, '\0');
  for (const char byte : name) {
    key += byte;
    if (byte == '\0' || byte == '\xff') key += static_cast<char>(~byte);
  }
  key += {'\0', '\1'};
  // The rank, after the number of bytes that it takes.
  if (!slice.sizes.empty()) key += '\1';
  key += static_cast<char>(slice.sizes.size());
  for (size_t axis = 0; axis < slice.sizes.size(); ++axis) {
    AppendOrdered(slice.starts[axis], key);
    AppendOrdered(slice.sizes[axis], key);
  }
  return key;
}

StatusOr<Index> Index::Decode(std::string_view bytes) {
  HR_ASSIGN_OR_RETURN(SortedTable table, DecodeTable(bytes, kIndexBytesMax));
  const auto first = table.extract("");
  checkpoint::Header header;
  if (!first || !header.ParseFromString(first.mapped()) || header.shards() < 0 ||
      header.shards() > kShardsMax) {
    return DataError("the header is missing or damaged");
  }
  if (header.is_big_endian()) {
    return Error(StatusCode::kUnimplemented, "big-endian checkpoints are not supported");
  }
  if (header.version().oldest_reader() > kVersion) {
    return Error(StatusCode::kUnimplemented, "the checkpoint needs a reader of version ",
                 header.version().oldest_reader(), ", and this is version ", kVersion);
  }
  Index index{.shards = header.shards()};
  for (const auto& [key, value] : table) {
    std::optional<Entry> entry = DecodeEntry(value, index.shards);
    if (!entry) return DataError("the entry of '", absl::CHexEscape(key), "' is damaged");
    index.entries.emplace_hint(index.entries.end(), key, *std::move(entry));
  }
  return index;
}

StatusOr<std::string> Index::Encode() const {
  if (shards > kShardsMax) return InvalidArgument("a checkpoint may have ", kShardsMax, " shards");
  checkpoint::Header header;
  header.set_shards(shards);
  header.mutable_version()->set_writer(kVersion);
  SortedTable table = {{"", header.SerializeAsString()}};
  for (const auto& [key, entry] : entries) table.emplace_hint(table.end(), key, EncodeEntry(entry));
  std::string bytes = EncodeTable(table);
  if (bytes.size() <= kIndexBytesMax && DecodeTable(bytes, kIndexBytesMax).ok()) return bytes;
  return InvalidArgument("a checkpoint's index may have ", kIndexBytesMax, " bytes");
}

Status Index::Add(const std::string& key, Entry entry) {
  if (key.empty()) return InvalidArgument("a tensor's name must not be empty");
  const auto found = entries.find(key);
  if (found == entries.end()) {
    entries.emplace(key, std::move(entry));
    return {};
  }
  Entry& known = found->second;
  if (known.slices.empty() || entry.slices.empty()) {
    return InvalidArgument("'", absl::CHexEscape(key), "' is saved twice");
  }
  if (known.type != entry.type || known.shape != entry.shape) {
    return InvalidArgument("the slices of '", absl::CHexEscape(key),
                           "' differ in their type or in the shape of the whole");
  }
  known.slices.insert(known.slices.end(), entry.slices.begin(), entry.slices.end());
  return {};
}

}  // namespace headrace::bundle
