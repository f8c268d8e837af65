#include "headrace/formats/example/wire.h"

#include <bit>

#include "headrace/tensor/varint.h"

namespace headrace::example {
namespace {

static_assert(std::endian::native == std::endian::little);

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

struct Field {
  uint64_t number = 0;
  uint8_t type = 0;
  std::string_view bytes;  // Without the tag, or a length.
};

Status Malformed() { return DataError("it is not a well-formed tf.train.Example"); }

// Takes a varint of up to four bytes without a branch on its length, which in a list of ids is
// random.
inline bool TakeShortVarint(std::string_view& bytes, uint64_t& number) {
  uint32_t word = 0;
  if (bytes.size() < sizeof word) return false;
  bytes.copy(reinterpret_cast<char*>(&word), sizeof word);
  const uint32_t ends = ~word & 0x80808080;
  if (ends == 0) return false;
  word &= ends ^ (ends - 1);
  number = (word & 0x7f) | (word >> 1 & 0x3f80) | (word >> 2 & 0x1fc000) | (word >> 3 & 0xfe00000);
  bytes.remove_prefix(std::countr_zero(ends) / 8 + 1);
  return true;
}

[[gnu::always_inline]] inline bool TakeField(std::string_view& message, Field& field) {
  uint64_t tag = 0;
  if (!TakeVarint(message, tag) || tag < 8) return false;
  field.number = tag >> 3;
  field.type = tag & 7;
  uint64_t size = field.type == kFixed64 ? 8 : 4;
  if (field.type == kDelimited) {
    if (!TakeVarint(message, size)) return false;
  } else if (field.type == kVarint) {
    std::string_view rest = message;
    if (!TakeVarint(rest, size)) return false;
    size = message.size() - rest.size();
  } else if (field.type != kFixed64 && field.type != kFixed32) {
    return false;
  }
  if (size > message.size()) return false;
  field.bytes = message.substr(0, size);
  message.remove_prefix(size);
  return true;
}

// Calls `visit` for the fields numbered up to `last`, while it returns true. Others are unknown.
template <typename Visit>
bool ForFields(std::string_view message, uint64_t last, Visit visit) {
  for (Field field; !message.empty();) {
    if (!TakeField(message, field) || (field.number <= last && !visit(field))) return false;
  }
  return true;
}

// As ForFields, for a message whose fields are all messages or strings.
template <typename Visit>
bool ForParts(std::string_view message, uint64_t last, Visit visit) {
  return ForFields(message, last,
                   [&](const Field& field) { return field.type == kDelimited && visit(field); });
}

// A number that is not packed is encoded as a packed run of one, so these two take both.
bool AppendFloats(const Field& field, std::vector<float>& floats) {
  if (field.type != kDelimited && field.type != kFixed32) return false;
  if (field.bytes.size() % sizeof(float) != 0) return false;
  const size_t before = floats.size();
  floats.resize(before + field.bytes.size() / sizeof(float));
  field.bytes.copy(reinterpret_cast<char*>(floats.data() + before), field.bytes.size());
  return true;
}

bool AppendIntegers(const Field& field, std::vector<int64_t>& integers) {
  if (field.type != kDelimited && field.type != kVarint) return false;
  std::string_view bytes = field.bytes;
  for (uint64_t number = 0; !bytes.empty(); integers.push_back(static_cast<int64_t>(number))) {
    if (!TakeShortVarint(bytes, number) && !TakeVarint(bytes, number)) return false;
  }
  return true;
}

}  // namespace

size_t Values::Count(ListKind kind) const {
  if (kind == ListKind::kBytes) return strings.size();
  if (kind == ListKind::kFloat) return floats.size();
  return kind == ListKind::kInt64 ? integers.size() : 0;
}

std::string_view Values::NumberBytes(ListKind kind) const {
  const auto bytes = kind == ListKind::kFloat ? std::as_bytes(std::span(floats))
                                              : std::as_bytes(std::span(integers));
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

void Values::Shrink(ListKind kind, size_t count) {
  if (kind == ListKind::kBytes) strings.resize(count);
  if (kind == ListKind::kFloat) floats.resize(count);
  if (kind == ListKind::kInt64) integers.resize(count);
}

Status ListEntries(std::string_view record, std::vector<Entry>& entries) {
  entries.clear();
  bool known = record.empty();  // Another kind of message may have nothing but unknown fields.
  const bool is_valid = ForParts(record, 2, [&](const Field& map) {
    known = true;
    return ForParts(map.bytes, 1, [&](const Field& pair) {
      if (entries.size() > kEntriesMax) return false;
      Entry& entry = entries.emplace_back(Entry{.in_sequence = map.number == 2});
      return ForParts(pair.bytes, 2, [&](const Field& half) {
        (half.number == 1 ? entry.name : entry.value) = half.bytes;
        return true;
      });
    });
  });
  if (entries.size() > kEntriesMax) return DataError("it has more than ", kEntriesMax, " features");
  return is_valid && known ? Status() : Malformed();
}

StatusOr<std::vector<std::string_view>> ListSteps(std::string_view feature_list) {
  std::vector<std::string_view> steps;
  const bool is_valid = ForParts(feature_list, 1, [&](const Field& step) {
    steps.push_back(step.bytes);
    return true;
  });
  if (!is_valid) return Malformed();
  return steps;
}

StatusOr<ListKind> AppendValues(std::string_view feature, Values& values) {
  ListKind kind = ListKind::kNone;
  size_t before = 0;
  const bool is_valid = ForParts(feature, 3, [&](const Field& list) {
    // As in any oneof, lists of one kind are joined, and one of another kind replaces them.
    if (const auto next = static_cast<ListKind>(list.number); next != kind) {
      values.Shrink(kind, before);
      kind = next;
      before = values.Count(kind);
    }
    return ForFields(list.bytes, 1, [&](const Field& field) {
      if (kind == ListKind::kFloat) return AppendFloats(field, values.floats);
      if (kind == ListKind::kInt64) return AppendIntegers(field, values.integers);
      values.strings.push_back(field.bytes);
      return field.type == kDelimited;
    });
  });
  if (!is_valid) return Malformed();
  return kind;
}

}  // namespace headrace::example
