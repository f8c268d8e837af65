// tokenize: turns a field's text into token ids, with a tokenizer of the host.
#include <algorithm>
#include <limits>
#include <utility>

#include "headrace/pipeline/registry.h"
#include "headrace/pipeline/stage_times.h"

namespace headrace {
namespace {

constexpr char kTokenizeName[] = "tokenize";
// One call of the tokenizer gets about this much text: enough to hide the call's cost, and little
// enough that idle threads can share a batch.
constexpr size_t kCallBytes = 128 << 10;

// Copies ids into items of one integer type. Returns the first id that does not fit, if any.
using CopyIds = std::optional<int64_t> (*)(std::span<const int64_t> ids, char* to);

template <typename T>
std::optional<int64_t> CopyIdsAs(std::span<const int64_t> ids, char* to) {
  constexpr uint64_t kMax = std::numeric_limits<T>::max();
  auto* items = reinterpret_cast<T*>(to);
  uint64_t bits = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    bits |= static_cast<uint64_t>(ids[i]);
    items[i] = static_cast<T>(ids[i]);
  }
  if (bits <= kMax) return std::nullopt;
  return *std::ranges::find_if(ids, [](int64_t id) { return static_cast<uint64_t>(id) > kMax; });
}

struct IdType {
  DType dtype;
  CopyIds copy;
};

StatusOr<IdType> IdTypeNamed(const std::string& name) {
  static constexpr IdType kTypes[] = {
      {DType::kInt8, CopyIdsAs<int8_t>},   {DType::kUint8, CopyIdsAs<uint8_t>},
      {DType::kInt16, CopyIdsAs<int16_t>}, {DType::kUint16, CopyIdsAs<uint16_t>},
      {DType::kInt32, CopyIdsAs<int32_t>}, {DType::kUint32, CopyIdsAs<uint32_t>},
      {DType::kInt64, CopyIdsAs<int64_t>}, {DType::kUint64, CopyIdsAs<uint64_t>}};
  for (const IdType& type : kTypes) {
    if (name == DTypeName(type.dtype)) return type;
  }
  return InvalidArgument("dtype must be an integer type, not ", name);
}

// `name` is the value's, for errors.
StatusOr<std::string_view> TextIn(const Element& value, const std::string& name) {
  if (const auto* blob = value.As<Blob>(); blob && blob->kind != Blob::Kind::kObject) {
    return blob->data.view();
  }
  const auto* tensor = value.As<Tensor>();
  if (tensor && IsString(tensor->dtype()) && tensor->shape().empty()) return tensor->strings()[0];
  return DataError(name, " is ", value.Describe(), ", but must be a string");
}

class TokenizeTransform final : public Transform {
 public:
  TokenizeTransform(std::shared_ptr<const Tokenizer> tokenizer, IdType type,
                    const v1::Stage::Tokenize& settings, const Describer& describer)
      : tokenizer_(std::move(tokenizer)),
        type_(type),
        bos_(settings.bos().begin(), settings.bos().end()),
        eos_(settings.eos().begin(), settings.eos().end()),
        parses_special_(settings.parses_special()),
        field_(FieldOf(settings.field())),
        into_(FieldOf(settings.into())),
        field_name_(field_ ? "field " + DescribeKey(*field_) : "it"),
        describer_(describer) {}

  Status Apply(std::span<Sample> samples, const Context& context) const override {
    std::vector<Call> calls;
    for (Sample& sample : samples) {
      HR_RETURN_IF_ERROR(Attempt(sample, context, [&] { return Add(sample, calls, context); }));
    }
    if (calls.size() == 1) return Run(calls[0], context);
    return Stopwatch::ParallelFor(context.threads, calls.size(),
                                  [&](size_t i) { return Run(calls[i], context); });
  }

 private:
  // Texts that the tokenizer gets at once.
  struct Call {
    std::vector<Sample*> samples;
    std::vector<std::string_view> texts;  // In the samples' memory.
    size_t bytes = 0;
  };

  Status Add(Sample& sample, std::vector<Call>& calls, const Context& context) const {
    HR_RETURN_IF_ERROR(describer_.Materialize(sample, kTokenizeName, context.scratch));
    const StatusOr<Element*> value = FindField(sample.value, field_);
    const StatusOr<std::string_view> text =
        value.ok() ? TextIn(**value, field_name_) : value.status();
    if (!text.ok()) return describer_.Annotate(text.status(), kTokenizeName, sample);
    if (calls.empty() || calls.back().bytes >= kCallBytes) calls.emplace_back();
    calls.back().samples.push_back(&sample);
    calls.back().texts.push_back(*text);
    calls.back().bytes += text->size();
    return {};
  }

  Status Run(const Call& call, const Context& context) const {
    HR_RETURN_IF_ERROR(describer_.Enter(context, kTokenizeName, *call.samples[0]));
    std::vector<StatusOr<Tensor>> results(call.texts.size());
    const Status status = tokenizer_->Encode(
        call.texts, [&](size_t i, auto ids) { results[i] = MakeArray(ids, context.scratch); });
    for (size_t i = 0; i < results.size(); ++i) {
      Sample& sample = *call.samples[i];
      if (!status.ok() && results.size() > 1) {  // Finds the texts that are to blame.
        HR_RETURN_IF_ERROR(Run({{&sample}, {call.texts[i]}}, context));
        continue;
      }
      HR_RETURN_IF_ERROR(Attempt(sample, context, [&] {
        const Status stored = status.ok() ? Store(std::move(results[i]), sample.value) : status;
        return stored.ok() ? stored : describer_.Annotate(stored, kTokenizeName, sample);
      }));
    }
    return {};
  }

  StatusOr<Tensor> MakeArray(std::span<const int64_t> ids, Allocator& allocator) const {
    const std::span<const int64_t> bos = bos_;
    const std::span<const int64_t> eos = eos_;
    if (parses_special_) {  // A chat template may have written them into the text.
      if (ids.size() >= bos.size() && std::ranges::equal(ids.first(bos.size()), bos)) {
        ids = ids.subspan(bos.size());
      }
      if (ids.size() >= eos.size() && std::ranges::equal(ids.last(eos.size()), eos)) {
        ids = ids.first(ids.size() - eos.size());
      }
    }
    const size_t count = bos.size() + ids.size() + eos.size();
    const size_t width = ItemSize(type_.dtype);
    HR_ASSIGN_OR_RETURN(Buffer data, allocator.Allocate(count * width));
    char* next = data.data();
    for (const std::span<const int64_t> part : {bos, ids, eos}) {
      if (const std::optional<int64_t> misfit = type_.copy(part, next)) {
        return InvalidArgument("token ", *misfit, " does not fit dtype ", DTypeName(type_.dtype));
      }
      next += part.size() * width;
    }
    return Tensor(type_.dtype, {static_cast<int64_t>(count)}, std::move(data));
  }

  Status Store(StatusOr<Tensor> ids, Element& sample) const {
    HR_RETURN_IF_ERROR(ids.status());
    HR_ASSIGN_OR_RETURN(Element * place, PlaceOfIds(sample));
    *place = Element(*std::move(ids));
    return {};
  }

  // Adds the field if the sample lacks it.
  StatusOr<Element*> PlaceOfIds(Element& sample) const {
    if (!into_) return FindField(sample, field_);
    if (!field_) sample = Element(Nest{});
    Nest& nest = *sample.As<Nest>();
    if (Element* item = nest.Find(*into_)) return item;
    if (nest.kind != Nest::Kind::kDict) {
      return DataError("it is ", sample.Describe(), ", which cannot get a field ",
                       DescribeKey(*into_), "; pass into=None to replace the text");
    }
    nest.keys.push_back(*into_);
    return &nest.items.emplace_back();
  }

  std::shared_ptr<const Tokenizer> tokenizer_;
  IdType type_;
  std::vector<int64_t> bos_;
  std::vector<int64_t> eos_;
  bool parses_special_;
  std::optional<Key> field_;
  std::optional<Key> into_;
  std::string field_name_;
  const Describer& describer_;
};

Status CheckTokenize(const v1::Stage& stage) {
  return IdTypeNamed(stage.tokenize().dtype()).status();
}

StatusOr<std::unique_ptr<Transform>> MakeTokenize(StageSetup& setup) {
  const v1::Stage::Tokenize& settings = setup.stage.tokenize();
  HR_ASSIGN_OR_RETURN(const IdType type, IdTypeNamed(settings.dtype()));
  HR_ASSIGN_OR_RETURN(const auto function, setup.FunctionAt(settings.function()));
  auto tokenizer = function->LoadTokenizer();
  if (!tokenizer.ok()) return WithContext(tokenizer.status(), "tokenize cannot load its tokenizer");
  return std::make_unique<TokenizeTransform>(*std::move(tokenizer), type, settings,
                                             setup.describer);
}

const bool kTokenizeRegistered =
    RegisterStage(v1::Stage::kTokenize, OneToOneKind(kTokenizeName, CheckTokenize, MakeTokenize));

}  // namespace
}  // namespace headrace
