// tokenize: turns a field's text into token ids, with a tokenizer of the host.
#include <algorithm>
#include <utility>

#include "headrace/pipeline/registry.h"
#include "headrace/pipeline/stage_times.h"
#include "headrace/stages/field_op.h"
#include "headrace/tensor/cast.h"

namespace headrace {
namespace {

constexpr char kTokenizeName[] = "tokenize";
// One call of the tokenizer gets about this much text: enough to hide the call's cost, and little
// enough that idle threads can share a batch.
constexpr size_t kCallBytes = 128 << 10;

StatusOr<DType> TypeOfIds(const v1::Stage::Tokenize& settings) {
  const std::optional<DType> dtype = DTypeNamed(settings.dtype());
  if (dtype && *dtype >= DType::kInt8 && *dtype <= DType::kUint64) return *dtype;
  return InvalidArgument("dtype must be an integer type, not ", settings.dtype());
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
  TokenizeTransform(std::shared_ptr<const Tokenizer> tokenizer, DType dtype,
                    const v1::Stage::Tokenize& settings, const Describer& describer)
      : tokenizer_(std::move(tokenizer)),
        dtype_(dtype),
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
        const Status stored =
            status.ok() ? Store(results[i], sample.value, context.scratch) : status;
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
    HR_ASSIGN_OR_RETURN(Buffer data, allocator.Allocate(count * sizeof(int64_t)));
    char* next = data.data();
    for (const std::span<const int64_t> part : {bos, ids, eos}) {
      CopyBytes({reinterpret_cast<const char*>(part.data()), part.size_bytes()}, next);
      next += part.size_bytes();
    }
    return Tensor(DType::kInt64, {static_cast<int64_t>(count)}, std::move(data));
  }

  Status Store(const StatusOr<Tensor>& ids, Element& sample, Allocator& allocator) const {
    HR_RETURN_IF_ERROR(ids.status());
    HR_ASSIGN_OR_RETURN(Tensor cast, Cast(*ids, dtype_, allocator));
    HR_ASSIGN_OR_RETURN(Element * place, PlaceOfResult(sample, field_, into_));
    *place = Element(std::move(cast));
    return {};
  }

  std::shared_ptr<const Tokenizer> tokenizer_;
  DType dtype_;
  std::vector<int64_t> bos_;
  std::vector<int64_t> eos_;
  bool parses_special_;
  std::optional<Key> field_;
  std::optional<Key> into_;
  std::string field_name_;
  const Describer& describer_;
};

Status CheckTokenize(const v1::Stage& stage) { return TypeOfIds(stage.tokenize()).status(); }

StatusOr<std::unique_ptr<Transform>> MakeTokenize(StageSetup& setup) {
  const v1::Stage::Tokenize& settings = setup.stage.tokenize();
  HR_ASSIGN_OR_RETURN(const DType dtype, TypeOfIds(settings));
  HR_ASSIGN_OR_RETURN(const auto function, setup.FunctionAt(settings.function()));
  auto tokenizer = function->LoadTokenizer();
  if (!tokenizer.ok()) return WithContext(tokenizer.status(), "tokenize cannot load its tokenizer");
  return std::make_unique<TokenizeTransform>(*std::move(tokenizer), dtype, settings,
                                             setup.describer);
}

const bool kTokenizeRegistered =
    RegisterStage(v1::Stage::kTokenize, OneToOneKind(kTokenizeName, CheckTokenize, MakeTokenize));

}  // namespace
}  // namespace headrace
