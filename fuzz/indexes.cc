// Stored indexes of files.
#include <xxhash.h>

#include <cstring>
#include <numeric>

#include "headrace/formats/record_index.h"
#include "target.h"

namespace headrace::fuzz {
namespace {

constexpr size_t kIndexChecksumAt = 64;

bool RunIndex(uint8_t, std::string_view bytes) {
  const Buffer copy = Buffer::CopyOf(bytes);
  // A mutation seldom leaves the header's checksum right.
  if (copy.size() >= kIndexChecksumAt + sizeof(uint64_t)) {
    const uint64_t checksum = XXH3_64bits(copy.data(), kIndexChecksumAt);
    std::memcpy(copy.data() + kIndexChecksumAt, &checksum, sizeof checksum);
  }
  const StatusOr<RecordIndex> index = RecordIndex::Parse(copy);
  if (!index.ok()) return false;
  std::vector<uint64_t> numbers(index->records());
  std::iota(numbers.begin(), numbers.end(), 0);
  std::vector<RecordPlace> places;
  const bool found = index->Find(numbers, places).ok();
  Require(found == index->Verify().ok(), "an index that verifies has all its records");
  return found;
}

std::vector<Input> IndexSeeds() {
  std::vector<Input> seeds;
  for (const uint64_t step : {1ULL, 300ULL, 1ULL << 40}) {
    for (const uint64_t count : {0, 3, 130}) {
      RecordIndexWriter writer;
      for (uint64_t i = 0; i < count; ++i) writer.Add({i * step, i + i * (step % 7)});
      const Buffer bytes = std::move(writer).Finish(count * step, {count * step}, true);
      seeds.push_back({0, std::string(bytes.view())});
    }
  }
  return seeds;
}

}  // namespace

const Target kIndex = {"index", RunIndex, IndexSeeds};

}  // namespace headrace::fuzz
