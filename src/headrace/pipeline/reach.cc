#include "headrace/pipeline/reach.h"

#include <bit>

namespace headrace {
namespace {

constexpr size_t kReachInputWords = 6;

}  // namespace

Reach Reach::Read(PositionReader& position) {
  Reach reach{position.Next(), position.Next()};
  const uint64_t word = position.Next();
  reach.is_of_pack = word % 2 == 1;
  if (reach.is_of_pack) reach.tokens = position.Next();
  if (reach.tokens > 0) reach.key = position.Next();
  if (reach.tokens > 0 && word > 1) reach.last_input = position.Next();
  std::span<const uint64_t> words = position.Take(word / 2 * kReachInputWords);
  for (; words.size() >= kReachInputWords; words = words.subspan(kReachInputWords)) {
    reach.inputs.push_back(
        {words[0], words[1], std::bit_cast<double>(words[2]), words[3], words[4], words[5]});
  }
  return reach;
}

void Reach::AppendTo(Position& position) const {
  position.insert(position.end(), {pass, count, 2 * inputs.size() + (is_of_pack ? 1 : 0)});
  if (is_of_pack) position.push_back(tokens);
  if (tokens > 0) position.push_back(key);
  if (tokens > 0 && !inputs.empty()) position.push_back(last_input);
  for (const Input& input : inputs) {
    position.insert(position.end(), {input.key, input.samples, std::bit_cast<uint64_t>(input.share),
                                     input.pass, input.count, input.units});
  }
}

}  // namespace headrace
