// from_splits: what a host function yields for each split's number.
#include "headrace/base/blocking_read.h"
#include "headrace/pipeline/expansion.h"
#include "headrace/pipeline/listed_files.h"
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

class HostSplits final : public Splits, public Describer {
 public:
  HostSplits(const v1::Source& source, std::shared_ptr<const Function> read)
      : listed_(source), read_(std::move(read)) {}

  CursorPtr Open(uint64_t split, uint64_t pass) const override {
    return std::make_unique<Reader>(listed_,
                                    Expander{*read_, *this, kSourceStage, /*numbers_samples=*/true},
                                    Sample{.value = Element(static_cast<int64_t>(split)),
                                           .key = MixKey(pass, split),
                                           .identity = split,
                                           .origin = {.split = split}});
  }

  std::string DescribeOrigin(const Origin& origin) const override {
    return absl::StrCat("sample ", origin.index, " of ",
                        Labelled("split", origin.split, read_->DescribeInput(origin.split)));
  }

 private:
  class Reader final : public Cursor {
   public:
    Reader(const ListedFiles& listed, const Expander& expander, Sample split)
        : listed_(listed), expander_(expander), split_(std::move(split)) {}

    Status Read(size_t count, Samples& out, const Context& context) override {
      if (!expansion_) name_ = expander_.function.DescribeInput(split_.origin.split);
      const BlockingRead blocking(name_);
      if (!expansion_) {
        HR_RETURN_IF_ERROR(listed_.Check(split_.origin.split));
        HR_ASSIGN_OR_RETURN(expansion_, Expansion::Start(expander_, split_, offset_, context));
      }
      return expansion_->Read(count, out, context);
    }
    void Save(Position& position) const override {
      position.push_back(expansion_ ? expansion_->taken() : offset_);
    }
    Status Restore(PositionReader& position, const Context&) override {
      offset_ = position.Next();
      return {};
    }

   private:
    const ListedFiles& listed_;
    Expander expander_;
    std::string name_;
    Sample split_;
    uint64_t offset_ = 0;
    std::unique_ptr<Expansion> expansion_;  // Null until it is read.
  };

  ListedFiles listed_;
  std::shared_ptr<const Function> read_;
};

StatusOr<Source> BuildHostSplits(SourceSetup& setup) {
  HR_ASSIGN_OR_RETURN(auto read, setup.FunctionAt(setup.source.splits()));
  setup.label = read->Name();
  auto splits = std::make_shared<HostSplits>(setup.source, std::move(read));
  return Source{.describer = splits, .splits = splits};
}

const bool kSplitsRegistered = RegisterSource(v1::Source::kSplits, {
                                                                       .name = "from_splits",
                                                                       .access = Access::kSplits,
                                                                       .has_files = true,
                                                                       .identify = nullptr,
                                                                       .build = BuildHostSplits,
                                                                   });

}  // namespace
}  // namespace headrace
