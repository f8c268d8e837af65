// Files of token ids, and Megatron's .idx files. Errors do not name the file.
#pragma once

#include <optional>
#include <string_view>

#include "headrace/tensor/tensor.h"

namespace headrace::tokens {

// Where a file's tokens are. They are little-endian, and go on to its end.
struct Extent {
  DType dtype = DType::kUint16;
  uint64_t offset = 0;
  uint64_t count = 0;
};

// An integer type by NumPy's name for it.
StatusOr<DType> TokenType(std::string_view name);

// How many of a file's first bytes FindTokens needs, given the first kStartBytes of them.
inline constexpr uint64_t kStartBytes = 256;
uint64_t StartBytes(std::string_view start);

// For a file with NumPy's header, llm.c's or none. Without one, `dtype` must be known.
StatusOr<Extent> FindTokens(std::string_view start, uint64_t file_size, std::optional<DType> dtype);

// After its header come each sequence's length (int32), each one's offset in the .bin file (int64),
// and the number of each document's first sequence, and of the sequences (int64). None is aligned.
struct MegatronIndex {
  static constexpr uint64_t kHeaderBytes = 34;
  static StatusOr<MegatronIndex> Parse(std::string_view start, uint64_t file_size);

  // A writer that marks no documents leaves one bound. Each sequence is then a document.
  bool marks_documents() const { return bounds > 1; }
  uint64_t documents() const { return marks_documents() ? bounds - 1 : sequences; }
  uint64_t LengthAt(uint64_t sequence) const { return kHeaderBytes + 4 * sequence; }
  uint64_t OffsetAt(uint64_t sequence) const { return LengthAt(sequences) + 8 * sequence; }
  uint64_t BoundAt(uint64_t document) const { return OffsetAt(sequences) + 8 * document; }

  DType dtype = DType::kUint16;
  uint64_t sequences = 0;
  uint64_t bounds = 0;
};

// The tokens of consecutive sequences, from their entries in the index. Fails unless each begins
// where the one before ends, and all are within the .bin file.
StatusOr<Extent> JoinSequences(std::string_view lengths, std::string_view offsets, DType dtype,
                               uint64_t bin_size);

}  // namespace headrace::tokens
