#include "headrace/pipeline/source.h"

#include <algorithm>
#include <cstring>

#include "headrace/io/file.h"
#include "headrace/pipeline/expansion.h"
#include "headrace/proto/pipeline.pb.h"
#include "headrace/tensor/stack.h"

namespace headrace {
namespace {

constexpr uint64_t kSourceStage = 0;
constexpr size_t kImageFileBytesMax = size_t{1} << 30;

std::string Labelled(const char* noun, uint64_t index, const std::string& label) {
  return label.empty() ? absl::StrCat(noun, " ", index)
                       : absl::StrCat(noun, " ", index, " (", label, ")");
}

class IndexedSource : public Indexed, public Describer {
 public:
  StatusOr<Samples> Get(std::vector<Place> places, const Context& context) const final {
    Samples samples(places.size());
    const auto load = [&](size_t i) -> Status {
      samples[i].key = MixKey(places[i].pass, places[i].index);
      samples[i].origin.index = places[i].index;
      HR_RETURN_IF_ERROR(Enter(context, [] { return std::string("the source"); }, samples[i]));
      HR_ASSIGN_OR_RETURN(samples[i].value, Load(samples[i], context));
      return {};
    };
    if (LoadsInParallel()) {
      HR_RETURN_IF_ERROR(context.threads.ParallelFor(places.size(), load));
    } else {
      for (size_t i = 0; i < places.size(); ++i) HR_RETURN_IF_ERROR(load(i));
    }
    return samples;
  }

  std::string DescribeOrigin(const Origin& origin) const final {
    return Labelled("sample", origin.index, Label(origin.index));
  }

 private:
  // The value for a sample whose identity is filled in.
  virtual StatusOr<Element> Load(const Sample& sample, const Context& context) const = 0;
  virtual std::string Label(uint64_t /*index*/) const { return ""; }
  virtual bool LoadsInParallel() const { return false; }
};

class RangeSource final : public IndexedSource {
 public:
  explicit RangeSource(const v1::Source::Range& range)
      : start_(range.start()), step_(range.step()) {}

 private:
  StatusOr<Element> Load(const Sample& sample, const Context&) const override {
    return Element(static_cast<int64_t>(start_ + step_ * sample.origin.index));
  }

  uint64_t start_;  // Unsigned, so that the arithmetic wraps.
  uint64_t step_;
};

class ArraySource final : public IndexedSource {
 public:
  explicit ArraySource(Element columns) : columns_(std::move(columns)) {}

 private:
  StatusOr<Element> Load(const Sample& sample, const Context&) const override {
    return SliceRow(columns_, static_cast<int64_t>(sample.origin.index));
  }

  Element columns_;
};

class ImageFileSource final : public IndexedSource {
 public:
  ImageFileSource(std::string_view root, Tensor names, Tensor labels)
      : root_(root), names_(std::move(names)), labels_(std::move(labels)) {
    labels_.Freeze();
  }

 private:
  StatusOr<Element> Load(const Sample& sample, const Context& context) const override {
    const uint64_t index = sample.origin.index;
    StatusOr<Buffer> bytes = ReadFile(Label(index), kImageFileBytesMax, context.scratch);
    if (!bytes.ok()) return DataError("image_folder: cannot read ", bytes.status().message());
    Nest dict{.keys = {"image", "label"}};
    dict.items.emplace_back(Blob{Blob::Kind::kBytes, *std::move(bytes)});
    dict.items.emplace_back(labels_.Row(static_cast<int64_t>(index)));
    return Element(std::move(dict));
  }
  std::string Label(uint64_t index) const override {
    return absl::StrCat(root_, "/", names_.strings()[index]);
  }
  bool LoadsInParallel() const override { return true; }

  std::string root_;
  Tensor names_;
  Tensor labels_;
};

class IndexableSource final : public IndexedSource {
 public:
  explicit IndexableSource(std::shared_ptr<const Function> get) : get_(std::move(get)) {}

 private:
  StatusOr<Element> Load(const Sample& sample, const Context& context) const override {
    StatusOr<Element> value = get_->Map(Element(static_cast<int64_t>(sample.origin.index)),
                                        context.Key(sample.key, kSourceStage));
    if (!value.ok()) return Blame(value.status(), get_->Name(), sample);
    return value;
  }

  std::shared_ptr<const Function> get_;
};

class HostSplits final : public Splits, public Describer {
 public:
  explicit HostSplits(std::shared_ptr<const Function> read) : read_(std::move(read)) {}

  StatusOr<std::unique_ptr<SplitReader>> Open(uint64_t split, uint64_t offset, uint64_t pass,
                                              const Context& context) const override {
    const Sample input{.value = Element(static_cast<int64_t>(split)),
                       .key = MixKey(pass, split),
                       .origin = {.split = split}};
    return Expand({*read_, *this, kSourceStage, /*numbers_samples=*/true}, input, offset, context);
  }

  std::string DescribeOrigin(const Origin& origin) const override {
    return absl::StrCat("sample ", origin.index, " of ",
                        Labelled("split", origin.split, read_->DescribeInput(origin.split)));
  }

 private:
  std::shared_ptr<const Function> read_;
};

class RangeSplits final : public Splits {
 public:
  RangeSplits(std::shared_ptr<const Indexed> indexed, uint64_t length, uint64_t split_length)
      : indexed_(std::move(indexed)), length_(length), split_length_(split_length) {}

  StatusOr<std::unique_ptr<SplitReader>> Open(uint64_t split, uint64_t offset, uint64_t pass,
                                              const Context&) const override {
    const uint64_t first = split * split_length_;
    const uint64_t end = first + std::min(split_length_, length_ - first);
    const Place next{first + std::min(offset, end - first), pass};
    return std::make_unique<Reader>(*indexed_, next, end);
  }

 private:
  class Reader final : public SplitReader {
   public:
    Reader(const Indexed& indexed, Place next, uint64_t end)
        : indexed_(indexed), next_(next), end_(end) {}

    Status Read(size_t count, Samples& out, const Context& context) override {
      std::vector<Place> places;
      for (; places.size() < count && next_.index < end_; ++next_.index) places.push_back(next_);
      HR_ASSIGN_OR_RETURN(Samples samples, indexed_.Get(std::move(places), context));
      std::ranges::move(samples, std::back_inserter(out));
      return {};
    }

   private:
    const Indexed& indexed_;
    Place next_;
    uint64_t end_;
  };

  std::shared_ptr<const Indexed> indexed_;
  uint64_t length_;
  uint64_t split_length_;
};

template <typename T>
const T* FindConstant(std::span<const Element> constants, uint32_t index) {
  return index < constants.size() ? constants[index].As<T>() : nullptr;
}

StatusOr<std::shared_ptr<IndexedSource>> BuildIndexed(const v1::Source& source,
                                                      std::span<const Element> constants,
                                                      const Functions& functions) {
  const auto length = static_cast<int64_t>(source.length());
  if (source.has_range()) return std::make_shared<RangeSource>(source.range());
  if (source.has_indexable()) {
    HR_ASSIGN_OR_RETURN(auto get, FindFunction(functions, source.indexable().index()));
    return std::make_shared<IndexableSource>(std::move(get));
  }
  if (source.has_arrays() && source.arrays().constant() < constants.size()) {
    const Element& columns = constants[source.arrays().constant()];
    HR_ASSIGN_OR_RETURN(const int64_t rows, CountRows(columns));
    if (rows == length) return std::make_shared<ArraySource>(columns);
  }
  if (source.has_image_files()) {
    const auto* root = FindConstant<Blob>(constants, source.image_files().root());
    const auto* names = FindConstant<Tensor>(constants, source.image_files().names());
    const auto* labels = FindConstant<Tensor>(constants, source.image_files().labels());
    if (root && names && labels && IsString(names->dtype()) && names->shape() == Shape{length} &&
        labels->shape() == Shape{length}) {
      return std::make_shared<ImageFileSource>(root->data.view(), *names, *labels);
    }
  }
  return InvalidArgument("the pipeline's source is unknown or does not match its data");
}

}  // namespace

std::string Describer::Describe(const Sample& sample) const {
  return (sample.is_batch ? "the batch that starts with " : "") + DescribeOrigin(sample.origin);
}

Status Describer::Blame(const Status& status, const std::string& stage,
                        const Sample& sample) const {
  return WithContext(status, stage + " failed on " + Describe(sample));
}

StatusOr<Source> BuildSource(const v1::Source& source, std::span<const Element> constants,
                             const Functions& functions) {
  if (source.has_splits()) {
    HR_ASSIGN_OR_RETURN(auto read, FindFunction(functions, source.splits().index()));
    auto splits = std::make_shared<HostSplits>(std::move(read));
    return Source{.describer = splits, .splits = splits};
  }
  HR_ASSIGN_OR_RETURN(auto indexed, BuildIndexed(source, constants, functions));
  return Source{.describer = indexed, .indexed = indexed};
}

std::shared_ptr<const Splits> SplitByRange(std::shared_ptr<const Indexed> indexed, uint64_t length,
                                           uint64_t split_length) {
  return std::make_shared<RangeSplits>(std::move(indexed), length, split_length);
}

StatusOr<std::shared_ptr<const Function>> FindFunction(const Functions& functions, uint32_t index) {
  if (index >= functions.size()) return InvalidArgument("the pipeline has no function ", index);
  return functions[index];
}

}  // namespace headrace
