// What both of pack's cursors do: samples become documents, and parts of documents become rows.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "headrace/stages/pack_layout.h"

namespace headrace {

// The packed fields of one sample, in the rows' types.
struct Document {
  int64_t length() const { return arrays[0].shape()[0]; }
  uint64_t digest() const { return MixKey(key, length()); }
  size_t ByteSize() const;

  absl::InlinedVector<Tensor, 2> arrays;
  uint64_t key = 0;
  Origin origin;
};

// Some consecutive tokens of a document, which lie side by side in a row.
struct Segment {
  const Document* document = nullptr;
  int64_t offset = 0;
  int64_t count = 0;
};

// All that the lanes of one pack stage share.
struct Packing {
  static StatusOr<Packing> From(const StageSetup& setup);

  PackLayout layout;
  std::vector<Buffer> counting;  // For each added array of positions: 0, 1, 2, ... in its type.
  const Describer& describer;
};

// For one lane. Borrows `packing`.
class Packer {
 public:
  explicit Packer(const Packing& packing) : packing_(packing) {}

  // The document may be empty. Otherwise it can share a row with all earlier ones. An error names
  // the sample.
  StatusOr<Document> Accept(Sample& sample, const Context& context);
  // There is at least one segment, none is empty, and they fit in a row.
  StatusOr<Sample> MakeRow(std::span<const Segment> segments, const Context& context) const;

 private:
  StatusOr<Document> DocumentOf(Sample& sample, Allocator& allocator);
  Status CheckFollows(const Document& next) const;
  Status ChooseItems(const Document& first);
  StatusOr<Tensor> PackField(size_t field, std::span<const Segment> segments,
                             Allocator& allocator) const;
  StatusOr<Tensor> MakeAdded(size_t added, std::span<const Segment> segments,
                             Allocator& allocator) const;

  const Packing& packing_;
  std::optional<Document> last_;  // Not an empty one.
  // For each field, one item of its type.
  std::vector<std::string> pad_items_;
  std::vector<std::string> first_items_;  // Empty if it has no first value.
};

}  // namespace headrace
