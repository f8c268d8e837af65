#include "headrace/pipeline/example_stage.h"

#include "headrace/formats/example/elements.h"
#include "headrace/tensor/stack.h"

namespace headrace {
namespace {

constexpr const char* kName = "parse_example";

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
        HR_RETURN_IF_ERROR(Materialize(sample, kName, describer_, context.scratch));
        HR_RETURN_IF_ERROR(describer_.Enter(context, [&] { return name_; }, sample));
        columns.Clear();
        const Nest* list = sample.value.As<Nest>();
        StatusOr<Element> value = list && list->kind == Nest::Kind::kList && !list->items.empty()
                                      ? ParseBatch(list->items, columns, context)
                                      : ParseOne(sample.value, columns, context);
        if (!value.ok()) return describer_.Blame(value.status(), kName, sample);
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
  std::string name_ = kName;
};

}  // namespace

Status ValidateExampleStage(const v1::Stage::ParseExample& stage) {
  const Status status = example::Validate(FeaturesOf(stage));
  return status.ok() ? status : WithContext(status, kName);
}

std::shared_ptr<const Transform> MakeExampleParser(const v1::Stage::ParseExample& stage,
                                                   const Describer& describer) {
  return std::make_shared<ExampleParser>(stage, describer);
}

}  // namespace headrace
