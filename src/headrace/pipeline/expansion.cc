#include "headrace/pipeline/expansion.h"

#include <utility>

namespace headrace {

Status Expansion::Read(size_t count, Samples& out, const Context& context) {
  for (; count > 0; --count) {
    Sample sample{.key = MixKey(input_key_, taken_),
                  .identity = MixKey(input_identity_, taken_),
                  .origin = input_origin_};
    if (expander_.numbers_samples) sample.origin.index = taken_;
    HR_RETURN_IF_ERROR(expander_.describer.Enter(context, expander_.function, sample));
    auto value = generator_->Next(context.Key(sample.key, expander_.stage));
    if (!value.ok()) {
      return expander_.describer.Annotate(value.status(), expander_.function.Name(), sample);
    }
    if (!value->has_value()) break;
    sample.value = **std::move(value);
    out.push_back(std::move(sample));
    ++taken_;
  }
  return {};
}

StatusOr<std::unique_ptr<Expansion>> Expansion::Start(const Expander& expander, const Sample& input,
                                                      uint64_t offset, const Context& context) {
  const std::string& name = expander.function.Name();
  HR_RETURN_IF_ERROR(expander.describer.Enter(context, expander.function, input));
  auto generator = expander.function.Expand(input.value, context.Key(input.key, expander.stage));
  if (!generator.ok()) return expander.describer.Annotate(generator.status(), name, input);
  auto reader = std::make_unique<Expansion>(expander, input, *std::move(generator));
  Context replay = context;
  replay.trace = nullptr;  // These samples have been read before, without harm.
  for (Samples passed; offset > 0; --offset, passed.clear()) {
    if (context.yield) context.yield();
    HR_RETURN_IF_ERROR(reader->Read(1, passed, replay));
    if (passed.empty()) {
      return expander.describer.Annotate(
          DataError("it gave fewer samples than before; it must be deterministic"), name, input);
    }
  }
  return reader;
}

}  // namespace headrace
