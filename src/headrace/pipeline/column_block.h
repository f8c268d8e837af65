// Blocks of columns, and the sources with random access that hold their samples in them.
#pragma once

#include <functional>
#include <span>

#include "headrace/pipeline/source.h"
#include "headrace/tensor/column.h"

namespace headrace {

// Some samples of a source, field by field. Immutable and thread-safe.
struct ColumnBlock {
  ColumnPtr values;
  // Whether samples may be views of its memory. Otherwise they get copies, so that a sample which
  // waits in a window does not keep a whole block alive, or read a mapping that nobody checks.
  bool lends_memory = false;
  // If set, it is called after values have been read, and fails if they cannot be trusted.
  std::function<Status()> check;
  Status fault;  // Of a block that stands for one bad record. It says which that is.
};

// Appends the rows as samples. `describer` names the one whose value is bad.
Status MakeSamples(std::span<const RowRef> rows, const Describer& describer, Samples& out,
                   const Context& context);

// Cursor::Read, for a cursor that has rows.
Status ReadAsSamples(Cursor& cursor, size_t count, const Describer& describer, Samples& out,
                     const Context& context);

// See StackColumns. The batch has `count` rows: `rows`, over and over.
StatusOr<Element> StackRows(std::span<const RowRef> rows, size_t count, const Stacking& stacking,
                            Allocator& allocator);

// The base of a source with random access whose samples lie in blocks.
class BlockSource : public Indexed, public Describer {
 public:
  StatusOr<Samples> Get(std::vector<Place> places, const Context& context) const final;
  bool HasRows() const final { return true; }
  StatusOr<RowRefs> GetRows(std::vector<Place> places, const Context& context) const final;
  std::string DescribeOrigin(const Origin& origin) const final;

 protected:
  // For a source that reads just the rows that it is asked for. `arrays` is a tensor or a nest of
  // them, with one row for each of `rows`, in order. It becomes the batch without a copy.
  static void AssignArrays(const Element& arrays, std::span<RowRef> rows);

 private:
  // Sets the `block` and `number` of each row, whose `origin.index` says which sample it is. There
  // is at least one. Arrays for AssignArrays should come from `allocator`.
  virtual Status Locate(std::span<RowRef> rows, Allocator& allocator,
                        const Context& context) const = 0;

  StatusOr<RowRefs> Find(std::span<const Place> places, Allocator& allocator,
                         const Context& context) const;
};

inline Source AsSource(const std::shared_ptr<const BlockSource>& source) {
  return {.describer = source, .indexed = source};
}

}  // namespace headrace
