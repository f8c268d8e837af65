#include "headrace/tensor/codec.h"

#include <bit>
#include <utility>

#include "headrace/base/buffer_pool.h"
#include "headrace/tensor/packed_nest.h"
#include "headrace/tensor/slab.h"
#include "headrace/tensor/varint.h"

namespace headrace {
namespace {

static_assert(std::endian::native == std::endian::little);

enum class Tag : uint8_t {
  kNone,
  kFalse,
  kTrue,
  kInt,
  kFloat,
  kTensor,
  kBlob,
  kNest,
  kPacked,
  kNestWithRun,
  kTensorInRun
};

// Leaves of at least these sizes are parts of their own. Blobs come by the dozen and are copied
// into Python in any case, so they gain little from it.
constexpr size_t kTensorPartBytesMin = BufferPool::kPooledBytesMin;
constexpr size_t kBlobPartBytesMin = 1 << 20;

// The memory of a nest's small tensors, if they lie one after another in one buffer and are large
// together, as the columns of a batch do. It travels as one part.
std::optional<Buffer> RunOfTensors(const Nest& nest) {
  std::optional<Buffer> run;
  for (const Element& item : nest.items) {
    const auto* tensor = item.As<Tensor>();
    if (!tensor || tensor->data().size() == 0 || tensor->data().size() >= kTensorPartBytesMin) {
      continue;
    }
    const Buffer& data = tensor->data();
    const size_t offset = run ? Aligned(run->size()) : 0;
    if (run && data.owner() == run->owner() && data.data() == run->data() + offset) {
      run = run->Slice(0, offset + data.size());
    } else if ((!run || run->size() < kTensorPartBytesMin) && data.owner() &&
               reinterpret_cast<uintptr_t>(data.data()) % Buffer::kAlignment == 0) {
      run = data;
    }
  }
  return run && run->size() >= kTensorPartBytesMin ? run : std::nullopt;
}

class Encoder {
 public:
  std::vector<Buffer> Run(std::string_view header, std::span<const Element> elements) && {
    Text(header);
    Number(elements.size());
    for (const Element& element : elements) Write(element);
    parts_[0] = Buffer::Adopt(std::move(head_));
    return std::move(parts_);
  }

 private:
  template <typename T>
  void Byte(T value) {
    head_ += static_cast<char>(value);
  }

  void Number(uint64_t value) { AppendVarint(value, head_); }

  void Text(std::string_view text) {
    Number(text.size());
    head_ += text;
  }

  void Leaf(const Buffer& data, size_t part_bytes_min) {
    if (data.size() >= part_bytes_min) {
      parts_.push_back(data);
    } else {
      head_ += data.view();
    }
  }

  void Write(const Element& element) {
    std::visit([&](const auto& value) { Write(value); }, element.value());
  }
  void Write(std::monostate) { Byte(Tag::kNone); }
  void Write(bool value) { Byte(value ? Tag::kTrue : Tag::kFalse); }
  void Write(const Element::Host&) { std::abort(); }  // Lanes materialise what they hand out.

  void Write(int64_t value) {
    Byte(Tag::kInt);
    Number(value);
  }

  void Write(double value) {
    Byte(Tag::kFloat);
    Number(std::bit_cast<uint64_t>(value));
  }

  void Describe(Tag tag, const Tensor& tensor) {
    Byte(tag);
    Byte(tensor.dtype());
    Number(tensor.shape().size());
    for (int64_t size : tensor.shape()) Number(size);
  }

  // Returns false, and writes nothing, unless the item is a tensor that lies in the run.
  bool WriteInRun(const Element& item, const Buffer& run) {
    const auto* tensor = item.As<Tensor>();
    if (!tensor || tensor->data().owner() != run.owner() || tensor->data().size() == 0)
      return false;
    const auto offset = static_cast<size_t>(tensor->data().data() - run.data());
    if (offset % Buffer::kAlignment != 0 || offset > run.size() ||
        tensor->data().size() > run.size() - offset) {
      return false;
    }
    Describe(Tag::kTensorInRun, *tensor);
    Number(offset);
    return true;
  }

  void Write(const Tensor& tensor) {
    Describe(Tag::kTensor, tensor);
    for (const std::string& text : tensor.strings()) Text(text);
    Leaf(tensor.data(), kTensorPartBytesMin);
  }

  void Write(const Blob& blob) {
    Byte(Tag::kBlob);
    Byte(blob.kind);
    Number(blob.data.size());
    Leaf(blob.data, kBlobPartBytesMin);
  }

  void Write(const Nest& nest) {
    const std::optional<Buffer> run = RunOfTensors(nest);
    Byte(run ? Tag::kNestWithRun : Tag::kNest);
    if (run) {
      Number(run->size());
      parts_.push_back(*run);
    }
    Byte(nest.kind);
    Text(nest.host_type);
    Number(nest.items.size());
    for (const Key& key : nest.keys) {
      Byte(key.index());
      std::visit(Overloaded{[&](const std::string& name) { Text(name); },
                            [&](int64_t number) { Number(number); }},
                 key);
    }
    for (const Element& item : nest.items) {
      if (!run || !WriteInRun(item, *run)) Write(item);
    }
  }

  void Write(const Element::Packed& nest) {
    Byte(Tag::kPacked);
    Byte(nest->kind());
    Number(nest->items().size());
    Leaf(nest->items(), kBlobPartBytesMin);
  }

  std::string head_;
  std::vector<Buffer> parts_ = std::vector<Buffer>(1);
};

// After an error every read gives zeros, so only loops and the caller need to look at `ok_`.
class Decoder {
 public:
  explicit Decoder(std::span<const Buffer> parts)
      : head_(parts[0]), rest_(head_.view()), parts_(parts.subspan(1)) {}

  StatusOr<Decoded> Run() && {
    Decoded decoded{.header = Slice(Number())};
    for (uint64_t left = Count(); left > 0 && ok_; --left) decoded.elements.push_back(Read(0));
    if (!ok_ || !rest_.empty() || !parts_.empty()) {
      return InvalidArgument("malformed message");
    }
    return decoded;
  }

 private:
  bool Require(bool condition) { return ok_ = ok_ && condition; }

  std::string_view View(size_t size) {
    if (!Require(size <= rest_.size())) return {};
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  Buffer Slice(size_t size) {
    const size_t start = head_.size() - rest_.size();
    return head_.Slice(start, View(size).size());
  }

  uint8_t Byte(int limit = 256) {
    const std::string_view byte = View(1);
    return ok_ && Require(static_cast<uint8_t>(byte[0]) < limit) ? byte[0] : 0;
  }

  uint64_t Number() {
    uint64_t value = 0;
    return Require(TakeVarint(rest_, value)) ? value : 0;
  }

  // A number of things that each take at least a byte.
  uint64_t Count() {
    const uint64_t count = Number();
    return Require(count <= rest_.size()) ? count : 0;
  }

  std::string Text() { return std::string(View(Number())); }

  Buffer Part(size_t size) {
    if (!Require(!parts_.empty() && parts_[0].size() == size)) return {};
    return std::exchange(parts_, parts_.subspan(1))[0];
  }

  // `run` is that of the nest whose item it reads.
  Element Read(int depth, const Buffer& run = {}) {
    switch (static_cast<Tag>(Byte(static_cast<int>(Tag::kTensorInRun) + 1))) {
      case Tag::kNone:
        return {};
      case Tag::kFalse:
        return Element(false);
      case Tag::kTrue:
        return Element(true);
      case Tag::kInt:
        return Element(static_cast<int64_t>(Number()));
      case Tag::kFloat:
        return Element(std::bit_cast<double>(Number()));
      case Tag::kTensor:
        return ReadTensor(nullptr);
      case Tag::kTensorInRun:
        return ReadTensor(&run);
      case Tag::kBlob: {
        const auto kind = static_cast<Blob::Kind>(Byte(3));
        const size_t size = Number();
        return Element(Blob{kind, size >= kBlobPartBytesMin ? Part(size) : Slice(size)});
      }
      case Tag::kNest:
        return ReadNest(depth, {});
      case Tag::kNestWithRun:
        return ReadNest(depth, Part(Number()));
      case Tag::kPacked:
        return ReadPacked(depth);
    }
    return {};
  }

  Element ReadTensor(const Buffer* run) {
    const auto dtype = static_cast<DType>(Byte(kDTypeCount));
    Shape shape(Byte(kRankMax + 1));
    for (int64_t& size : shape) size = static_cast<int64_t>(Number());
    const std::optional<size_t> items = ItemCount(shape);
    if (!Require(items.has_value())) return {};
    if (run) {
      const size_t offset = Number();
      const size_t size = *items * ItemSize(dtype);
      if (!Require(size > 0 && offset % Buffer::kAlignment == 0 && offset <= run->size() &&
                   size <= run->size() - offset)) {
        return {};
      }
      // Frozen, it is copied for the user, and so does not keep its neighbours alive.
      Buffer view = run->Slice(offset, size);
      view.Freeze();
      return Element(Tensor(dtype, std::move(shape), std::move(view)));
    }
    if (IsString(dtype)) {
      std::vector<std::string> strings;
      while (strings.size() < *items && ok_) strings.push_back(Text());
      return Element(Tensor(dtype, std::move(shape), std::move(strings)));
    }
    // A small tensor is copied, so that it is aligned and does not keep its neighbours alive.
    const size_t size = *items * ItemSize(dtype);
    Buffer data = size >= kTensorPartBytesMin ? Part(size) : Buffer::CopyOf(View(size));
    return Element(Tensor(dtype, std::move(shape), std::move(data)));
  }

  Element ReadNest(int depth, const Buffer& run) {
    // Each batch stage may wrap the deepest leaves in a list.
    if (!Require(depth < 2 * kNestingMax)) return {};
    Nest nest{.kind = static_cast<Nest::Kind>(Byte(3)), .host_type = Text()};
    const uint64_t count = Count();
    while (nest.kind == Nest::Kind::kDict && nest.keys.size() < count && ok_) {
      nest.keys.push_back(Byte(2) == 0 ? Key(Text()) : Key(static_cast<int64_t>(Number())));
    }
    while (nest.items.size() < count && ok_) nest.items.push_back(Read(depth + 1, run));
    return Element(std::move(nest));
  }

  Element ReadPacked(int depth) {
    const auto kind = static_cast<Nest::Kind>(Byte(3));
    const size_t size = Number();
    std::optional<Element> nest = PackedNest::Parse(
        kind, size >= kBlobPartBytesMin ? Part(size) : Slice(size), 2 * kNestingMax - depth);
    Require(nest.has_value());
    return std::move(nest).value_or(Element());
  }

  const Buffer& head_;
  std::string_view rest_;  // Of head_.
  std::span<const Buffer> parts_;
  bool ok_ = true;
};

}  // namespace

std::vector<Buffer> Encode(std::string_view header, std::span<const Element> elements) {
  return Encoder().Run(header, elements);
}

StatusOr<Decoded> Decode(std::span<const Buffer> parts) {
  if (parts.empty()) return InvalidArgument("empty message");
  return Decoder(parts).Run();
}

}  // namespace headrace
