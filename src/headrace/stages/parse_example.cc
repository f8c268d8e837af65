// parse_example: parses each sample, which is one tf.train.Example record or a batch of them.
#include "headrace/formats/example/elements.h"
#include "headrace/pipeline/registry.h"
#include "headrace/tensor/stack.h"

namespace headrace {
namespace {

constexpr const char* kParseName = "parse_example";

std::vector<v1::ExampleFeature> FeaturesOf(const v1::Stage::ParseExample& stage) {
  return {stage.features().begin(), stage.features().end()};
}

StatusOr<const Buffer*> RecordOf(const Element& value) {
  const auto* blob = value.As<Blob>();
  if (blob && blob->kind == Blob::Kind::kBytes) return &blob->data;
  return DataError("expected the bytes of a tf.train.Example, but got ", value.Describe());
}

std::string DescribeRow(size_t row) { return absl::StrCat("row ", row); }

class ExampleParser final : public Transform {
 public:
  ExampleParser(const v1::Stage::ParseExample& stage, const Describer& describer)
      : features_(FeaturesOf(stage)), describer_(describer) {}

  Status Apply(std::span<Sample> samples, const Context& context) const override {
    example::Columns columns(features_);
    for (Sample& sample : samples) {
      HR_RETURN_IF_ERROR(Attempt(sample, context, [&]() -> Status {
        HR_RETURN_IF_ERROR(describer_.Materialize(sample, kParseName, context.scratch));
        HR_RETURN_IF_ERROR(describer_.Enter(context, kParseName, sample));
        columns.Clear();
        const Nest* list = sample.value.As<Nest>();
        StatusOr<Element> value = list && list->kind == Nest::Kind::kList && !list->items.empty()
                                      ? ParseBatch(list->items, columns, context)
                                      : ParseOne(sample.value, columns, context);
        if (!value.ok()) return describer_.Annotate(value.status(), kParseName, sample);
        sample.value = *std::move(value);
        return {};
      }));
    }
    return {};
  }

 private:
  StatusOr<Element> ParseOne(const Element& value, example::Columns& columns,
                             const Context& context) const {
    HR_ASSIGN_OR_RETURN(const Buffer* record, RecordOf(value));
    if (features_.empty()) return example::ParseAll(*record, context.scratch);
    HR_RETURN_IF_ERROR(columns.Add(record->view()));
    return example::MakeSample(columns, *record, context.scratch);
  }

  StatusOr<Element> ParseBatch(std::span<const Element> rows, example::Columns& columns,
                               const Context& context) const {
    if (features_.empty()) return ParseAndStack(rows, columns, context);
    std::vector<const Buffer*> records;
    records.reserve(rows.size());
    for (const Element& row : rows) {
      const StatusOr<const Buffer*> record = RecordOf(row);
      const Status status = record.ok() ? columns.Add((*record)->view()) : record.status();
      if (!status.ok()) return WithContext(status, DescribeRow(records.size()));
      records.push_back(*record);
    }
    return example::MakeBatch(columns, records, context.output);
  }

  StatusOr<Element> ParseAndStack(std::span<const Element> rows, example::Columns& columns,
                                  const Context& context) const {
    std::vector<Element> parsed(rows.size());
    std::vector<Element*> places;
    for (size_t i = 0; i < rows.size(); ++i) {
      StatusOr<Element> value = ParseOne(rows[i], columns, context);
      if (!value.ok()) return WithContext(value.status(), DescribeRow(i));
      parsed[i] = *std::move(value);
      places.push_back(&parsed[i]);
    }
    return Stack(places, context.output, DescribeRow);
  }

  std::vector<v1::ExampleFeature> features_;
  const Describer& describer_;
};

Status CheckFeatures(const v1::Stage& stage) {
  return example::Validate(FeaturesOf(stage.parse_example()));
}

StatusOr<std::unique_ptr<Transform>> MakeExampleParser(StageSetup& setup) {
  return std::make_unique<ExampleParser>(setup.stage.parse_example(), setup.describer);
}

const bool kParseExampleRegistered = RegisterStage(
    v1::Stage::kParseExample, OneToOneKind(kParseName, CheckFeatures, MakeExampleParser));

}  // namespace
}  // namespace headrace
