#include "headrace/formats/arrow/ipc_layout.h"

#include <algorithm>
#include <cstring>

#include "headrace/tensor/varint.h"

namespace headrace::arrow {
namespace {

constexpr std::string_view kMagic = "ARROW1";
constexpr uint32_t kMarker = UINT32_MAX;  // Before each message, from Arrow 0.15 on.
constexpr uint64_t kHeaderBytesMax = 1 << 28;
constexpr uint64_t kFirstReadBytes = 4 << 10;
constexpr int64_t kBatchRowsMax = int64_t{1} << 40;
// The members of the union MessageHeader in Arrow's Message.fbs.
constexpr uint8_t kSchemaHeader = 1;
constexpr uint8_t kDictionaryHeader = 2;
constexpr uint8_t kRowsHeader = 3;

// Reads a FlatBuffer. What lies outside it reads as zero, and makes it invalid.
class FlatBuffer {
 public:
  explicit FlatBuffer(std::string_view bytes) : bytes_(bytes) {}

  bool is_valid() const { return is_valid_; }

  template <typename T>
  T At(uint64_t place) {
    T value{};
    if (place > bytes_.size() || sizeof value > bytes_.size() - place) {
      is_valid_ = false;
    } else {
      std::memcpy(&value, bytes_.data() + place, sizeof value);
    }
    return value;
  }

  uint64_t Root() { return At<uint32_t>(0); }
  template <typename T>
  T Scalar(uint64_t table, size_t field) {
    const uint64_t place = Find(table, field);
    return place == 0 ? T{} : At<T>(place);
  }
  // The place of a table or a vector. Zero if it is absent.
  uint64_t Child(uint64_t table, size_t field) {
    const uint64_t place = Find(table, field);
    return place == 0 ? 0 : place + At<uint32_t>(place);
  }

 private:
  uint64_t Find(uint64_t table, size_t field) {
    const uint64_t fields = table - static_cast<int64_t>(At<int32_t>(table));
    const uint64_t entry = 4 + 2 * field;
    const uint64_t offset = entry < At<uint16_t>(fields) ? At<uint16_t>(fields + entry) : 0;
    return offset == 0 ? 0 : table + offset;
  }

  std::string_view bytes_;
  bool is_valid_ = true;
};

// What comes before a message's header. A header of no bytes ends a stream.
struct Prefix {
  static Prefix Of(std::string_view bytes) {
    FlatBuffer words(bytes);
    const auto first = words.At<uint32_t>(0);
    return first == kMarker ? Prefix{8, words.At<uint32_t>(4)} : Prefix{4, first};
  }
  uint64_t end() const { return bytes + header_bytes; }

  uint64_t bytes;
  uint64_t header_bytes;
};

Status Damaged(uint64_t offset) {
  return DataError("it is damaged: the message at byte ", offset, " has a bad header");
}

class LayoutReader {
 public:
  LayoutReader(File& file, uint64_t size) : file_(file), size_(size) {}

  StatusOr<IpcLayout> Run() && {
    HR_ASSIGN_OR_RETURN(const std::string_view head, Bytes(0, std::min<uint64_t>(size_, 32)));
    if (head.empty()) return DataError("it is empty");
    HR_RETURN_IF_ERROR(head.starts_with(kMagic) ? ReadFooter() : ReadStream(std::string(head)));
    return std::move(layout_);
  }

 private:
  struct Header {
    uint8_t type = 0;
    IpcMessage message;
  };

  // Valid until the next call.
  StatusOr<std::string_view> Bytes(uint64_t offset, uint64_t count) {
    if (offset > size_ || count > size_ - offset) return Truncated(offset, count);
    if (offset < window_start_ || offset + count > window_start_ + window_.size()) {
      const uint64_t end = std::min(size_, offset + std::max(count, read_bytes_));
      HR_ASSIGN_OR_RETURN(window_, file_.ReadAt(ByteRange{offset, end}));
      window_start_ = offset;
      if (window_.size() < count) return Truncated(offset, count);
    }
    return window_.view().substr(offset - window_start_, count);
  }

  Status Truncated(uint64_t offset, uint64_t count) const {
    return DataError("it is truncated or damaged: it has ", size_, " bytes, and claims ", count,
                     " more at byte ", offset);
  }

  StatusOr<Prefix> ReadPrefix(uint64_t offset) {
    HR_ASSIGN_OR_RETURN(const std::string_view first, Bytes(offset, 4));
    const uint64_t bytes = Prefix::Of(first).bytes;
    HR_ASSIGN_OR_RETURN(const std::string_view all, Bytes(offset, bytes));
    return Prefix::Of(all);
  }

  StatusOr<Header> ReadHeader(uint64_t offset) {
    HR_ASSIGN_OR_RETURN(const Prefix prefix, ReadPrefix(offset));
    if (prefix.header_bytes > kHeaderBytesMax) return Damaged(offset);
    HR_ASSIGN_OR_RETURN(const std::string_view bytes,
                        Bytes(offset + prefix.bytes, prefix.header_bytes));
    FlatBuffer flat(bytes);
    const uint64_t root = flat.Root();
    const uint64_t inner = flat.Child(root, 2);
    const auto body_bytes = flat.Scalar<uint64_t>(root, 3);
    Header header{flat.Scalar<uint8_t>(root, 1), {.offset = offset}};
    IpcMessage& message = header.message;
    if (header.type != kSchemaHeader) message.number = flat.Scalar<int64_t>(inner, 0);
    if (header.type == kDictionaryHeader) {
      const bool is_delta = flat.Scalar<uint8_t>(inner, 2) != 0;
      message.kind = is_delta ? IpcMessage::Kind::kDelta : IpcMessage::Kind::kDictionary;
    }
    const bool has_bad_count =
        header.type == kRowsHeader && (message.number < 0 || message.number > kBatchRowsMax);
    if (!flat.is_valid() || inner == 0 || has_bad_count) return Damaged(offset);
    if (body_bytes > size_ - offset - prefix.end()) {
      return Truncated(offset + prefix.end(), body_bytes);
    }
    message.size = prefix.end() + body_bytes;
    // Where messages are small, one read finds many.
    const uint64_t seek_bytes = file_.SeekCostBytes();
    read_bytes_ = std::max(kFirstReadBytes, message.size < seek_bytes / 16 ? seek_bytes : 0);
    return header;
  }

  Status ReadStream(const std::string& head) {
    const StatusOr<Header> schema = ReadHeader(0);
    const bool is_bad = schema.ok() ? schema->type != kSchemaHeader
                                    : schema.status().code() == StatusCode::kDataLoss;
    if (is_bad && (schema.ok() || Prefix::Of(head).bytes == 4)) return NotArrow(head);
    HR_RETURN_IF_ERROR(schema.status());
    if (schema->message.size > kHeaderBytesMax) return Damaged(0);
    HR_ASSIGN_OR_RETURN(layout_.schema, Bytes(0, schema->message.size));
    // Some writers leave out the end marker.
    for (uint64_t offset = schema->message.size; offset < size_;) {
      HR_ASSIGN_OR_RETURN(const Prefix prefix, ReadPrefix(offset));
      if (prefix.header_bytes == 0) {
        if (offset + prefix.bytes == size_) break;
        return DataError("it is damaged: its stream ends at byte ", offset, " of ", size_);
      }
      HR_ASSIGN_OR_RETURN(const Header header, ReadHeader(offset));
      if (header.type != kRowsHeader && header.type != kDictionaryHeader) return Damaged(offset);
      layout_.messages.push_back(header.message);
      offset += header.message.size;
    }
    return {};
  }

  static Status NotArrow(std::string_view head) {
    if (head.starts_with("PAR1")) return DataError("it is a Parquet file; parquet() reads those");
    if (head.starts_with("FEA1")) {
      return DataError("it is a Feather file of version 1; save it again with pyarrow.feather");
    }
    return DataError("it is not an Arrow file: it starts with ", Quoted(head));
  }

  Status ReadFooter() {
    constexpr uint64_t kTailBytes = 4 + kMagic.size();
    std::string_view tail;
    if (size_ >= 2 * kTailBytes) {
      HR_ASSIGN_OR_RETURN(tail, Bytes(size_ - kTailBytes, kTailBytes));
    }
    if (!tail.ends_with(kMagic)) {
      return DataError("it is truncated: it starts as an Arrow file, but lacks the footer");
    }
    const uint64_t bytes = FlatBuffer(tail).At<uint32_t>(0);
    if (bytes > std::min(kHeaderBytesMax, size_ - kTailBytes)) {
      return DataError("it is damaged: it has ", size_, " bytes, and claims a footer of ", bytes);
    }
    HR_ASSIGN_OR_RETURN(const std::string_view view, Bytes(size_ - kTailBytes - bytes, bytes));
    const std::string footer(view);
    FlatBuffer flat(footer);
    const uint64_t root = flat.Root();
    const uint64_t schema = flat.Child(root, 1);
    layout_.schema = SchemaMessage(footer, schema, flat.Scalar<uint16_t>(root, 0));
    HR_RETURN_IF_ERROR(ReadListed(flat, flat.Child(root, 2), kDictionaryHeader));
    HR_RETURN_IF_ERROR(ReadListed(flat, flat.Child(root, 3), kRowsHeader));
    if (!flat.is_valid() || schema == 0) return DataError("it has a damaged footer");
    return {};
  }

  // Each of the footer's blocks has an offset, the bytes before the body, and those of the body.
  Status ReadListed(FlatBuffer& flat, uint64_t blocks, uint8_t type) {
    constexpr uint64_t kBlockBytes = 24;
    const uint64_t count = blocks == 0 ? 0 : flat.At<uint32_t>(blocks);
    for (uint64_t i = 0; i < count; ++i) {
      const uint64_t block = blocks + 4 + i * kBlockBytes;
      const uint64_t size = flat.At<uint32_t>(block + 8) + flat.At<uint64_t>(block + 16);
      if (!flat.is_valid()) break;
      HR_ASSIGN_OR_RETURN(const Header header, ReadHeader(flat.At<uint64_t>(block)));
      if (header.type != type || header.message.size != size) {
        return DataError("it is damaged: its footer and the message at byte ",
                         header.message.offset, " disagree");
      }
      layout_.messages.push_back(header.message);
    }
    return {};
  }

  // Not every writer starts a file with a schema message. So this makes one, from a Message table
  // whose header is the Schema table of the footer that follows it.
  static std::string SchemaMessage(std::string footer, uint64_t schema, uint16_t version) {
    footer.resize((footer.size() + 7) / 8 * 8);
    struct Start {
      uint32_t marker = kMarker;
      uint32_t header_bytes = 0;
      uint32_t root = 16;
      // Their bytes, the table's bytes, and the places of `version`, `type` and `header`.
      uint16_t fields[6] = {10, 12, 8, 10, 4, 0};
      int32_t to_fields = 12;
      uint32_t header = 0;
      uint16_t version = 0;
      uint8_t type[6] = {kSchemaHeader};
    };
    static_assert(sizeof(Start) == 40);
    const Start start{.header_bytes = static_cast<uint32_t>(32 + footer.size()),
                      .header = static_cast<uint32_t>(12 + schema),
                      .version = version};
    return std::string(RawBytes(start)) + footer;
  }

  File& file_;
  const uint64_t size_;
  Buffer window_;
  uint64_t window_start_ = 0;
  uint64_t read_bytes_ = kFirstReadBytes;
  IpcLayout layout_;
};

}  // namespace

StatusOr<IpcLayout> ReadIpcLayout(File& file) {
  HR_ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  return LayoutReader(file, size).Run();
}

}  // namespace headrace::arrow
