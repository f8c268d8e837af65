// What the sound stages share in reading their settings and their samples.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "headrace/stages/field_op.h"

namespace headrace {

// Longer than any recording, and short enough that its samples can be counted at any rate.
inline constexpr double kSoundSecondsMax = 1e9;

// The meaning of the word that the Python `argument` has. An error lists the words.
template <typename T>
StatusOr<T> Choose(const char* argument, const std::string& word,
                   std::initializer_list<std::pair<const char*, T>> choices) {
  std::string words;
  for (const auto& [choice, meaning] : choices) {
    if (word == choice) return meaning;
    absl::StrAppend(&words, words.empty() ? "'" : ", '", choice, "'");
  }
  return InvalidArgument(argument, " must be one of ", words, ", not ", Quoted(word));
}

// Checks an `argument` that may name a field for a second result of the stage.
template <typename Settings>
Status CheckNewField(const char* argument, const v1::Field& added, const Settings& settings) {
  if (!FieldOf(added)) return {};
  const auto result = ResultFieldOf(settings);
  if (!result) return InvalidArgument(argument, " needs into=, if the sample is not a dict");
  if (result != FieldOf(added)) return {};
  return InvalidArgument(argument, " must differ from the result's field, ", DescribeKey(*result));
}

// The number in a field of the sample. A DataError unless it is one from 0 to `most`.
StatusOr<double> NumberInField(Element& sample, const Key& field, double most);

// `value` as float32, if it is a float array of `rank` axes and has any values. Otherwise a
// DataError that says what was `expected`.
StatusOr<Tensor> FloatArrayIn(const Element& value, size_t rank, const char* expected,
                              const FieldCall& call);

inline float* FloatsOf(const Buffer& buffer) { return reinterpret_cast<float*>(buffer.data()); }

}  // namespace headrace
