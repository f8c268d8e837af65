// Where the rows of an output came from, for Loader.trace. It is collected only on request: see
// Contents in sample.h.
#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "headrace/pipeline/sample.h"

namespace headrace {

class Describer;

// From `first` to before `end`.
struct TokenRange {
  uint64_t first = 0;
  uint64_t end = 0;
};

// What is known of a sample's place in one file.
struct FilePlace {
  // For a record that a format's reader has numbered from 0, counting `unit`s.
  static FilePlace OfRecord(std::string path, std::string_view unit, std::optional<uint64_t> number,
                            uint64_t offset);

  std::string path;
  std::optional<uint64_t> record;  // From 0.
  std::optional<uint64_t> line;    // From 1.
  std::optional<uint64_t> offset;  // In bytes.
  std::optional<TokenRange> tokens;
};

using FilePlaces = std::vector<FilePlace>;

// Of one sample. Either it was read from a source, or it has `rows` or `segments`.
struct Provenance {
  // Notes that it has passed through an input of a mix or, if that has no name, of a concatenation.
  void AddInput(const std::string& name, size_t number);

  // Both are paths such as "text/web", from the outermost source inwards.
  std::string input;  // The names of mixes' inputs.
  std::string part;   // The numbers of concatenations' inputs.

  std::optional<uint64_t> split;
  std::optional<uint64_t> index;  // In the split if there is one, and otherwise in the source.
  FilePlaces files;

  std::vector<Provenance> rows;
  std::vector<Provenance> segments;
  // Of a segment: which of the sample's tokens it has, and where in the row they are.
  std::optional<TokenRange> tokens;
  std::optional<TokenRange> columns;
};

// The samples of which a stage has made one: a batch's rows, or a packed row's segments.
struct Joined {
  struct Member {
    Origin origin;
    // For a segment: `count` of the sample's tokens from `first` on lie in the row from `column`
    // on.
    uint64_t first = 0;
    uint64_t count = 0;
    uint64_t column = 0;
  };

  const Describer* describer = nullptr;  // The stage's, which knows the members' origins.
  bool is_batch = false;
  std::vector<Member> members;
};

// Owns what the stages of one lane or output have joined, for as long as their samples' origins may
// point to it. Thread-safe.
class JoinLog {
 public:
  const Joined* AddRow(const Describer& describer, std::vector<Joined::Member> segments) {
    return Add({&describer, /*is_batch=*/false, std::move(segments)});
  }
  // The batch has `count` rows: `rows`, over and over. `Items` is Samples or RowRefs.
  template <typename Items>
  const Joined* AddBatch(const Describer& describer, const Items& rows, size_t count) {
    Joined batch{&describer, /*is_batch=*/true};
    for (size_t i = 0; i < count; ++i) batch.members.push_back({rows[i % rows.size()].origin});
    return Add(std::move(batch));
  }

 private:
  const Joined* Add(Joined joined) {
    std::lock_guard lock(mutex_);
    return &all_.emplace_back(std::move(joined));
  }

  std::mutex mutex_;
  std::deque<Joined> all_;
};

// A list with a JSON text for each row of a batch, or with one for any other sample. A reader can
// cut that as it would the batch. URLs are without their secrets. docs/tracing.md has the keys.
StatusOr<Element> DescribeRows(const Sample& sample, const Describer& describer,
                               const Context& context);

}  // namespace headrace
