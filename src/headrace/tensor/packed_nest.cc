// An item starts with one byte: its tag in the low 3 bits, and a count n in the others. A number of
// n bytes follows. In a dict, each item is preceded by its key. A nested list or dict stores the
// length of its items in bytes, so that a reader can skip them.
#include "headrace/tensor/packed_nest.h"

#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <span>
#include <utility>

namespace headrace {
namespace {

enum class ItemTag : uint8_t { kNone, kFalse, kTrue, kInt, kFloat, kBlob, kTensor, kNest };
constexpr int kTagMask = 7;

static_assert(std::endian::native == std::endian::little);

Element MakePacked(Nest::Kind kind, size_t size, size_t byte_size, Buffer items) {
  return Element(
      Element::Packed(std::make_shared<const PackedNest>(kind, size, byte_size, std::move(items))));
}

struct ItemWriter {
  template <typename T>
  void Byte(T value) const {
    out += static_cast<char>(value);
  }
  // Unlike a varint, it takes no branch on its length, which in a list of tokens is random.
  void Number(uint64_t value, ItemTag tag = ItemTag::kInt) const {
    const size_t count = (std::bit_width(value) + 7) / 8;
    std::array<char, 1 + sizeof value> bytes = {
        static_cast<char>(count << 3 | static_cast<uint8_t>(tag))};
    std::memcpy(&bytes[1], &value, sizeof value);
    out.append(bytes.data(), 1 + count);
  }
  void Bytes(std::string_view bytes) const {
    Number(bytes.size());
    out += bytes;
  }

  void operator()(std::monostate) const { Byte(ItemTag::kNone); }
  void operator()(bool value) const { Byte(value ? ItemTag::kTrue : ItemTag::kFalse); }
  void operator()(int64_t value) const {
    Number((static_cast<uint64_t>(value) << 1) ^ static_cast<uint64_t>(value >> 63));
  }
  void operator()(double value) const { Number(std::bit_cast<uint64_t>(value), ItemTag::kFloat); }
  void operator()(const Blob& blob) const {
    Byte(ItemTag::kBlob);
    Byte(blob.kind);
    Bytes(blob.data.view());
  }
  void operator()(const Tensor& tensor) const {
    if (IsString(tensor.dtype())) std::abort();
    Byte(ItemTag::kTensor);
    Byte(tensor.dtype());
    Byte(tensor.shape().size());
    for (const int64_t size : tensor.shape()) Number(size);
    Bytes(tensor.data().view());
  }
  void operator()(const Element::Packed& nest) const {
    Byte(ItemTag::kNest);
    Byte(nest->kind());
    Number(nest->size());
    Number(nest->ByteSize());
    Bytes(nest->items().view());
  }
  void operator()(const Nest&) const { std::abort(); }
  void operator()(const Element::Host&) const { std::abort(); }

  std::string& out;
};

// After an error every read gives zeros.
class ItemReader {
 public:
  explicit ItemReader(const Buffer& items) : items_(items), rest_(items.view()) {}

  bool ok() const { return ok_; }
  bool has_more() const { return ok_ && !rest_.empty(); }

  std::string_view Bytes() { return Take(Number()); }

  Element Item() {
    const auto [tag, number] = ReadHead();
    switch (tag) {
      case ItemTag::kNone:
        return {};
      case ItemTag::kFalse:
        return Element(false);
      case ItemTag::kTrue:
        return Element(true);
      case ItemTag::kInt:
        return Element(ToValue<int64_t>(number));
      case ItemTag::kFloat:
        return Element(ToValue<double>(number));
      case ItemTag::kBlob: {
        const auto kind = static_cast<Blob::Kind>(Byte(3));
        return Element(Blob{kind, Slice()});
      }
      case ItemTag::kTensor:
        return ReadTensor();
      case ItemTag::kNest: {
        const auto kind = static_cast<Nest::Kind>(Byte(3));
        const size_t size = Number();
        const size_t byte_size = Number();
        return MakePacked(kind, size, byte_size, Slice());
      }
    }
    return {};
  }

  // Reads the rest, unless an item has another tag.
  template <typename T>
  bool ReadAll(ItemTag tag, std::span<T> values) {
    for (T& value : values) {
      const Head head = ReadHead();
      if (head.tag != tag) return false;
      value = ToValue<T>(head.number);
    }
    return true;
  }

 private:
  struct Head {
    ItemTag tag;
    uint64_t number;
  };

  template <typename T>
  static T ToValue(uint64_t number) {
    return std::bit_cast<T>(std::is_integral_v<T> ? (number >> 1) ^ (0 - (number & 1)) : number);
  }

  bool Require(bool condition) { return ok_ = ok_ && condition; }

  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, Require(size <= rest_.size()) ? size : 0);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  uint8_t Byte(size_t limit) {
    if (!Require(!rest_.empty() && static_cast<uint8_t>(rest_[0]) < limit)) return 0;
    const uint8_t byte = rest_[0];
    rest_.remove_prefix(1);
    return byte;
  }

  [[gnu::always_inline]] Head ReadHead() {
    uint64_t number = 0;
    const uint8_t first = Byte((sizeof number + 1) << 3);
    const size_t count = first >> 3;
    if (rest_.size() >= sizeof number) {
      std::memcpy(&number, rest_.data(), sizeof number);
      number &= count == sizeof number ? ~uint64_t{0} : (uint64_t{1} << 8 * count) - 1;
      rest_.remove_prefix(count);
    } else {
      CopyBytes(Take(count), reinterpret_cast<char*>(&number));
    }
    return {static_cast<ItemTag>(first & kTagMask), number};
  }

  uint64_t Number() { return ReadHead().number; }

  Buffer Slice() {
    const std::string_view bytes = Bytes();
    return items_.Slice(bytes.data() - items_.data(), bytes.size());
  }

  Element ReadTensor() {
    const auto dtype = static_cast<DType>(Byte(kDTypeCount));
    Shape shape(Byte(kRankMax + 1));
    for (int64_t& size : shape) size = static_cast<int64_t>(Number());
    const std::string_view data = Bytes();
    const std::optional<size_t> count = ItemCount(shape);
    if (!Require(count && !IsString(dtype) && *count * ItemSize(dtype) == data.size())) return {};
    return Element(Tensor(dtype, std::move(shape), Buffer::CopyOf(data)));  // To align it.
  }

  const Buffer& items_;
  std::string_view rest_;
  bool ok_ = true;
};

}  // namespace

std::optional<Element> PackedNest::Parse(Nest::Kind kind, Buffer items, int depth_max) {
  if (depth_max < 1) return std::nullopt;
  size_t size = 0;
  size_t byte_size = Element().ByteSize();
  ItemReader reader(items);
  for (; reader.has_more(); ++size) {
    if (kind == Nest::Kind::kDict) reader.Bytes();
    const Element item = reader.Item();
    byte_size += item.ByteSize();
    const auto* claimed = item.As<Element::Packed>();
    if (!claimed) continue;
    const std::optional<Element> found =
        Parse((*claimed)->kind_, (*claimed)->items_, depth_max - 1);
    if (!found || found->ByteSize() != item.ByteSize()) return std::nullopt;
    if ((*found->As<Element::Packed>())->size_ != (*claimed)->size_) return std::nullopt;
  }
  if (!reader.ok()) return std::nullopt;
  return MakePacked(kind, size, byte_size, std::move(items));
}

void PackedNest::ForEach(absl::FunctionRef<void(std::string_view, Element&&)> visit) const {
  for (ItemReader reader(items_); reader.has_more();) {
    const std::string_view key = kind_ == Nest::Kind::kDict ? reader.Bytes() : std::string_view();
    visit(key, reader.Item());
  }
}

std::optional<Tensor> PackedNest::ToArray() const {
  if (kind_ != Nest::Kind::kList || size_ == 0) return std::nullopt;
  const auto tag = static_cast<ItemTag>(items_.view()[0] & kTagMask);
  if (tag != ItemTag::kInt && tag != ItemTag::kFloat) return std::nullopt;
  const Buffer data = Buffer::Allocate(size_ * sizeof(int64_t));
  ItemReader reader(items_);
  const bool is_int = tag == ItemTag::kInt;
  if (is_int ? reader.ReadAll(tag, std::span(reinterpret_cast<int64_t*>(data.data()), size_))
             : reader.ReadAll(tag, std::span(reinterpret_cast<double*>(data.data()), size_))) {
    return Tensor(is_int ? DType::kInt64 : DType::kFloat64, {static_cast<int64_t>(size_)}, data);
  }
  return std::nullopt;
}

Nest PackedNest::Unpack() const {
  Nest nest{.kind = kind_};
  nest.items.reserve(size_);
  ForEach([&](std::string_view key, Element&& item) {
    if (kind_ == Nest::Kind::kDict) nest.keys.emplace_back(std::string(key));
    nest.items.push_back(std::move(item));
  });
  return nest;
}

const Nest& PackedNest::Unpacked() const {
  std::call_once(unpack_once_, [this] { unpacked_ = std::make_unique<const Nest>(Unpack()); });
  return *unpacked_;
}

void NestPacker::Add(const Element& item) {
  std::visit(ItemWriter{items_}, item.value());
  ++size_;
  byte_size_ += item.ByteSize();
}

void NestPacker::Add(int64_t item) {
  ItemWriter{items_}(item);
  ++size_;
  byte_size_ += node_bytes_;
}

void NestPacker::Add(double item) {
  ItemWriter{items_}(item);
  ++size_;
  byte_size_ += node_bytes_;
}

void NestPacker::Add(std::string_view key, const Element& item) {
  ItemWriter{items_}.Bytes(key);
  Add(item);
}

Element NestPacker::Finish() && {
  return MakePacked(kind_, size_, byte_size_, Buffer::Adopt(std::move(items_)));
}

std::optional<size_t> ListLength(const Element& element) {
  if (const auto* packed = element.As<Element::Packed>()) {
    return (*packed)->kind() == Nest::Kind::kList ? std::optional((*packed)->size()) : std::nullopt;
  }
  const Nest* nest = element.As<Nest>();
  return nest && nest->kind == Nest::Kind::kList ? std::optional(nest->items.size()) : std::nullopt;
}

}  // namespace headrace
