#include "headrace/pipeline/reach.h"

#include <algorithm>
#include <bit>

namespace headrace {
namespace {

constexpr size_t kReachInputWords = 5;
// In the number of inputs. Each then has one more word.
constexpr uint64_t kReachHasUnits = uint64_t{1} << 34;

}  // namespace

Reach Reach::Read(PositionReader& position) {
  Reach reach{position.Next(), position.Next()};
  const uint64_t word = position.Next();
  reach.is_of_pack = word % 2 == 1;
  if (reach.is_of_pack) reach.tokens = position.Next();
  if (reach.tokens > 0) reach.key = position.Next();
  if (reach.tokens > 0 && word > 1) reach.last_input = position.Next();
  const bool has_units = (word & kReachHasUnits) != 0;
  const size_t each = kReachInputWords + (has_units ? 1 : 0);
  std::span<const uint64_t> words = position.Take(word % kReachHasUnits / 2 * each);
  for (; words.size() >= each; words = words.subspan(each)) {
    reach.inputs.push_back({words[0], words[1], std::bit_cast<double>(__builtin_bswap64(words[2])),
                            words[3], words[4], has_units ? words[5] : 0});
  }
  return reach;
}

void Reach::AppendTo(Position& position) const {
  const bool has_units = std::ranges::any_of(inputs, &Input::units);
  const uint64_t word = 2 * inputs.size() + (is_of_pack ? 1 : 0) + (has_units ? kReachHasUnits : 0);
  position.insert(position.end(), {pass, count, word});
  if (is_of_pack) position.push_back(tokens);
  if (tokens > 0) position.push_back(key);
  if (tokens > 0 && !inputs.empty()) position.push_back(last_input);
  for (const Input& input : inputs) {
    // With its bytes reversed, a simple fraction is a short varint.
    const uint64_t share = __builtin_bswap64(std::bit_cast<uint64_t>(input.share));
    position.insert(position.end(), {input.key, input.samples, share, input.pass, input.count});
    if (has_units) position.push_back(input.units);
  }
}

}  // namespace headrace
