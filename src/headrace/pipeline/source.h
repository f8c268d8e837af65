// Where samples come from: by index, or in order from numbered splits.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "headrace/pipeline/cursor.h"
#include "headrace/pipeline/host.h"
#include "headrace/pipeline/provenance.h"

namespace headrace {

// In place of a stage's id, this keys the randomness of a source.
inline constexpr uint64_t kSourceStage = 0;

// Names samples in error messages, and tells where they came from.
class Describer {
 public:
  virtual ~Describer() = default;
  // For example "sample 17 (cats/tom.jpg)".
  virtual std::string DescribeOrigin(const Origin& origin) const = 0;

  std::string Describe(const Sample& sample) const;
  // Called before `stage` runs on `sample`. Fails if the work has been cancelled.
  template <typename Name>
  Status Enter(const Context& context, const Name& stage, const Sample& sample) const {
    if (context.trace) context.trace(stage() + " on " + Describe(sample));
    return context.Check();
  }
  Status Enter(const Context& context, const Function& stage, const Sample& sample) const {
    return Enter(context, [&] { return stage.Name(); }, sample);
  }
  Status Enter(const Context& context, const char* stage, const Sample& sample) const {
    return Enter(context, [&] { return std::string(stage); }, sample);
  }
  // Makes the sample's value native. An error names `stage` and the sample.
  Status Materialize(Sample& sample, const char* stage, Allocator& allocator,
                     bool borrow = false) const;
  // Adds the stage and the sample to an error.
  Status Annotate(const Status& status, const std::string& stage, const Sample& sample) const;

  // For a sample of any stage after this source. It may read files.
  StatusOr<Provenance> ProvenanceOf(const Origin& origin, const Context& context) const;

 protected:
  // For a source whose origins are plain indices: the file that has this sample, or "".
  virtual std::string Label(uint64_t /*index*/) const { return ""; }

 private:
  // For a sample as the source gave it. By default, its index and the result of FindInFiles.
  virtual StatusOr<Provenance> FindInSource(const Origin& origin, const Context& context) const;
  // By default, the file that Label names.
  virtual StatusOr<FilePlaces> FindInFiles(uint64_t index, const Context& context) const;
};

// A sample of a stage with random access. Each pass of a repeat has randomness of its own.
struct Place {
  uint64_t index = 0;
  uint64_t pass = 0;
};

// Anything with random access. Thread-safe unless it calls the host.
class Indexed {
 public:
  virtual ~Indexed() = default;
  // One sample for each place, all of which are in range, but for those that skip_errors drops.
  virtual StatusOr<Samples> Get(std::vector<Place> places, const Context& context) const = 0;
  // Whether GetRows works. It gives the same samples, as rows of blocks of columns.
  virtual bool HasRows() const { return false; }
  // NOLINTNEXTLINE(performance-unnecessary-value-param): overrides take the places over.
  virtual StatusOr<RowRefs> GetRows(std::vector<Place> /*places*/, const Context&) const {
    return NoRows();
  }
};

using IndexedPtr = std::shared_ptr<const Indexed>;

// Data that can only be read in order, in numbered parts.
class Splits {
 public:
  virtual ~Splits() = default;
  // A cursor at the split's start. It must not outlive this object.
  virtual CursorPtr Open(uint64_t split, uint64_t pass) const = 0;
  // As Cursor::HasRows of each such cursor.
  virtual bool HasRows() const { return false; }
};

// Has either `indexed` or `splits`.
struct Source {
  std::shared_ptr<const Describer> describer;
  IndexedPtr indexed;
  std::shared_ptr<const Splits> splits;
  std::vector<double> split_sizes;  // In any one unit. None if they are not known.
};

// For example "sample 17 (cats/tom.jpg)". The label may be empty.
std::string Labelled(const char* noun, uint64_t index, const std::string& label);

// The base of the sources with random access that make each sample by itself. See also BlockSource.
class IndexedSource : public Indexed, public Describer {
 public:
  StatusOr<Samples> Get(std::vector<Place> places, const Context& context) const final;
  std::string DescribeOrigin(const Origin& origin) const final;

 private:
  // Gives the samples, whose identities are filled in, whatever is best fetched for all at once.
  virtual Status Gather(Samples& /*samples*/, const Context& /*context*/) const { return {}; }
  // The value for such a sample.
  virtual StatusOr<Element> Load(const Sample& sample, const Context& context) const = 0;
  virtual bool LoadsInParallel() const { return false; }
};

inline Source AsSource(const std::shared_ptr<const IndexedSource>& source) {
  return {.describer = source, .indexed = source};
}

// The LaneMarks::period of each index. Every pass begins a period.
struct IndexPeriods {
  uint64_t Of(uint64_t index) const;

  uint64_t pass_length = UINT64_MAX;
  // Periods are numbered in units of indices, and last `units` each. So their numbers stay about
  // the same if a job resumes with periods of another length.
  uint64_t unit = UINT64_MAX;
  uint64_t units = 1;
  uint64_t offset = 0;  // Is added to each index.
};

// Makes a count fit the 31 lowest bits of a period. From 2**30 on, neighbours may become equal.
uint64_t FoldPeriod(uint64_t count);

// Cuts the first `length` samples of `indexed` into splits of `split_length`.
std::shared_ptr<const Splits> SplitByRange(IndexedPtr indexed, uint64_t length,
                                           uint64_t split_length, IndexPeriods periods = {});

}  // namespace headrace
