// This suite links no real stage or source, so the planner runs only what is registered here.
#include <gmock/gmock.h>

#include "headrace/pipeline/fakes.h"

namespace headrace {
namespace {

class Indices final : public IndexedSource {
  StatusOr<Element> Load(const Sample& sample, const Context&) const override {
    return Element(static_cast<int64_t>(sample.origin.index));
  }
};

class Lookup final : public Transform {
 public:
  explicit Lookup(Element table) : table_(std::move(table)) {}

  Status Apply(std::span<Sample> samples, const Context&) const override {
    for (Sample& sample : samples)
      sample.value = table_.As<Nest>()->items[*sample.value.As<int64_t>()];
    return {};
  }

 private:
  Element table_;
};

StatusOr<std::unique_ptr<Transform>> MakeLookup(StageSetup& setup) {
  HR_ASSIGN_OR_RETURN(const Element* table, setup.ConstantAt(setup.stage.map().index()));
  return std::make_unique<Lookup>(*table);
}

const bool kLookupRegistered =
    RegisterStage(v1::Stage::kMap, OneToOneKind("lookup", NoCheck, MakeLookup));
const bool kIndicesRegistered =
    RegisterSource(v1::Source::kRange, {
                                           .name = "indices",
                                           .access = Access::kRandom,
                                           .has_files = false,
                                           .identify = nullptr,
                                           .build = [](SourceSetup&) -> StatusOr<Source> {
                                             return AsSource(std::make_shared<Indices>());
                                           },
                                       });

static_assert(!std::is_default_constructible_v<StageKind>);
static_assert(!std::is_default_constructible_v<SourceKind>);

StatusOr<std::unique_ptr<const Program>> BuildWithTable(const std::string& stages) {
  const Nest table{.kind = Nest::Kind::kList, .items = {Element(int64_t{7}), Element(int64_t{9})}};
  const std::vector constants = {Element(), Element(table)};
  return Program::Build(ParsePipeline("source { length: 2 range {} }" + stages), {}, constants, {});
}

TEST(Registry, AStageTakesAConstant) {
  ThreadPool threads("test", 0);
  const Context context{1, 0, threads, HeapAllocator(), HeapAllocator()};
  const auto program = BuildWithTable("stages { map { index: 1 } }").value();
  EXPECT_THAT(Integers(program->Compute(1, context)->value), testing::ElementsAre(9));
  EXPECT_THAT(program->stage_names(), testing::ElementsAre("indices", "lookup", "output"));
  EXPECT_EQ(Message(BuildWithTable("stages { map { index: 2 } }").status()),
            "the pipeline has no constant 2");
}

TEST(Registry, AStageThatIsNotRegisteredIsRefused) {
  EXPECT_THAT(StageNames(), testing::ElementsAre("lookup"));
  EXPECT_EQ(Message(BuildWithTable("stages { take: 1 }").status()), "a stage is unknown");
}

}  // namespace
}  // namespace headrace
