// from_splits: what a host function yields for each split's number. For parquet, it yields blocks
// of columns.
#include "headrace/base/blocking_read.h"
#include "headrace/pipeline/column_block.h"
#include "headrace/pipeline/expansion.h"
#include "headrace/pipeline/listed_files.h"
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

class HostSplits final : public Splits, public Describer {
 public:
  HostSplits(const v1::Source& source, std::shared_ptr<const Function> read)
      : listed_(source), read_(std::move(read)), blocks_(read_->Blocks()) {}

  bool HasRows() const override { return blocks_ != nullptr; }

  CursorPtr Open(uint64_t split, uint64_t pass) const override {
    if (blocks_) return std::make_unique<BlockCursor>(*this, split, pass);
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

  StatusOr<Provenance> FindInSource(const Origin& origin, const Context&) const override {
    HR_ASSIGN_OR_RETURN(const Function::SplitFile file, read_->FileOf(origin.split));
    if (file.first_record) {
      return Provenance{
          .files = {{.path = file.path, .record = *file.first_record + origin.index}}};
    }
    return Provenance{.split = origin.split, .index = origin.index, .files = {{file.path}}};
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

  // Its samples have the keys and the positions that a Reader would give them.
  class BlockCursor final : public Cursor {
   public:
    BlockCursor(const HostSplits& source, uint64_t split, uint64_t pass)
        : source_(source), split_(split), key_(MixKey(pass, split)) {}

    Status Read(size_t count, Samples& out, const Context& context) override {
      return ReadAsSamples(*this, count, source_, out, context);
    }

    bool HasRows() const override { return true; }
    Status ReadRows(size_t count, RowRefs& out, const Context& context) override {
      for (const uint64_t goal = taken_ + count; taken_ < goal;) {
        if (taken_ >= block_end_) HR_RETURN_IF_ERROR(Advance(context));
        if (!block_) break;
        for (const uint64_t end = std::min(goal, block_end_); taken_ < end; ++taken_) {
          out.push_back({block_, taken_ - block_start_, MixKey(key_, taken_),
                         MixKey(split_, taken_), Origin{.split = split_, .index = taken_}});
        }
      }
      return {};
    }

    void Save(Position& position) const override { position.push_back(taken_); }
    Status Restore(PositionReader& position, const Context&) override {
      taken_ = position.Next();
      return {};
    }

   private:
    // To the block with the next row. At the end there is none.
    Status Advance(const Context& context) {
      const Function& read = *source_.read_;
      const Sample next{.origin = {.split = split_, .index = taken_}};
      const auto failed = [&](const Status& status) {
        return source_.Annotate(status, read.Name(), next);
      };
      if (!blocks_) name_ = read.DescribeInput(split_);
      const BlockingRead blocking(name_);
      if (!blocks_) {
        HR_RETURN_IF_ERROR(source_.listed_.Check(split_));
        StatusOr<BlockReader::Blocks> opened = source_.blocks_->Open(split_);
        if (!opened.ok()) return failed(opened.status());
        blocks_ = *std::move(opened);
      }
      while (block_end_ <= taken_) {
        block_.reset();
        if (block_end_ < taken_ && context.yield) context.yield();
        HR_RETURN_IF_ERROR(source_.Enter(context, read, next));
        const StatusOr<std::optional<DecodedBlock>> decoded = blocks_();
        if (!decoded.ok()) return failed(decoded.status());
        if (!*decoded && block_end_ == taken_) return {};
        if (!*decoded) return failed(DataError("it has fewer rows than before"));
        block_ = std::make_shared<ColumnBlock>(ColumnBlock{.values = (*decoded)->values});
        block_start_ = std::exchange(block_end_, block_end_ + (*decoded)->rows);
      }
      return {};
    }

    const HostSplits& source_;
    const uint64_t split_;
    const uint64_t key_;
    std::string name_;
    BlockReader::Blocks blocks_;  // Null until it is read.
    std::shared_ptr<const ColumnBlock> block_;
    uint64_t block_start_ = 0;  // These three count the split's rows.
    uint64_t block_end_ = 0;
    uint64_t taken_ = 0;
  };

  ListedFiles listed_;
  std::shared_ptr<const Function> read_;
  std::shared_ptr<const BlockReader> blocks_;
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
