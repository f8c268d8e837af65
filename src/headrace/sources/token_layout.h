// What the source `tokens` knows of its files. The trainer finds it out once, and sends it to
// workers as a table.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "headrace/formats/arrays/token_file.h"
#include "headrace/io/file.h"
#include "headrace/proto/pipeline.pb.h"

namespace headrace::tokens {

// The files' tokens count as one text, in which each has a position.
struct Layout {
  // A file of tokens.
  struct Part {
    size_t file = 0;  // Among `files`. Its .idx file, if it has one, is the next.
    Extent extent;
    std::optional<MegatronIndex> index;
    uint64_t position = 0;        // Of its first token.
    uint64_t first_document = 0;  // By the .idx files.
  };

  // Reads the headers, and checks them against the files' sizes, each other and the settings.
  static StatusOr<Layout> Inspect(const v1::Source::Tokens& settings, std::span<File> files);
  static StatusOr<Layout> FromTable(std::span<const std::string> paths,
                                    std::span<const int64_t> table);
  std::vector<int64_t> ToTable() const;

  // The part that has this token or this document.
  const Part& PartAt(uint64_t position) const;
  const Part& PartOfDocument(uint64_t document) const;
  DType dtype() const { return parts[0].extent.dtype; }

  std::vector<FileInfo> files;
  std::vector<Part> parts;  // At least one.
  uint64_t tokens = 0;
  uint64_t documents = 0;
};

// Reads all tokens, and gives the position of each document, and then the number of tokens. A
// document ends after `eos`, before `bos`, and with its file.
StatusOr<std::vector<int64_t>> FindDocuments(const v1::Source::Tokens& settings,
                                             const Layout& layout, std::span<File> files);

}  // namespace headrace::tokens
