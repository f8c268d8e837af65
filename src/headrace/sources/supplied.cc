// The bytes that the reader sends with each request, such as the indices from a PyTorch sampler.
#include <cstring>

#include "headrace/pipeline/registry.h"
#include "headrace/tensor/stack.h"

namespace headrace {
namespace {

Element CopyOfSupplied(Blob::Kind kind, std::string_view bytes) {
  return Element(Blob{kind, Buffer::CopyOf(bytes)});
}

class SuppliedSource final : public IndexedSource {
 private:
  StatusOr<Element> Load(const Sample&, const Context& context) const override {
    if (!context.supplied) return InvalidArgument("a sample is not supplied");
    return CopyOfSupplied(Blob::Kind::kBytes, *context.supplied);
  }
};

// A request for a batch. It is sent as 64-bit words: the seed, the number of indices and the
// indices. The bytes after those are the note, which comes back with the batch.
struct SuppliedIndices {
  static StatusOr<SuppliedIndices> Parse(std::string_view bytes, uint64_t length) {
    const auto word = [&](size_t place) {
      uint64_t value = 0;
      std::memcpy(&value, bytes.data() + place * sizeof(value), sizeof(value));
      return value;
    };
    const size_t words = bytes.size() / sizeof(uint64_t);
    if (words < 2 || word(1) > words - 2)
      return InvalidArgument("the supplied indices are cut off");
    SuppliedIndices request{.seed = word(0),
                            .note = bytes.substr((2 + word(1)) * sizeof(uint64_t))};
    for (uint64_t row = 0; row < word(1); ++row) {
      const uint64_t index = word(2 + row);
      if (index >= length) return InvalidArgument("the pipeline has no sample ", index);
      request.places.push_back({index, row});  // So an index that is repeated gets new draws.
    }
    return request;
  }

  uint64_t seed = 0;
  std::vector<Place> places;
  std::string_view note;
};

// Each sample is a tuple of the request's note, the batch and None. If the data is bad, it has None
// and the error's text in place of the last two, so that the reader can go on to other batches.
class SuppliedBatches final : public IndexedSource {
 public:
  explicit SuppliedBatches(SourceSetup::Input input) : input_(std::move(input)) {}

 private:
  StatusOr<Element> Load(const Sample&, const Context& context) const override {
    if (!context.supplied) return InvalidArgument("a sample is not supplied");
    HR_ASSIGN_OR_RETURN(auto request, SuppliedIndices::Parse(*context.supplied, input_.length));
    Context seeded = context;
    seeded.seed = request.seed;
    seeded.epoch = 0;
    StatusOr<Samples> rows = input_.indexed->Get(std::move(request.places), seeded);
    Nest result{.kind = Nest::Kind::kTuple, .items = std::vector<Element>(3)};
    result.items[0] = CopyOfSupplied(Blob::Kind::kBytes, request.note);
    if (rows.ok()) {
      HR_ASSIGN_OR_RETURN(result.items[1], StackOrList(*std::move(rows), context));
    } else if (absl::IsDataLoss(rows.status())) {
      result.items[2] = CopyOfSupplied(Blob::Kind::kBytes, Message(rows.status()));
    } else {
      return rows.status();
    }
    return Element(std::move(result));
  }

  // Rows that do not stack, such as images of several sizes, make a list.
  static StatusOr<Element> StackOrList(Samples rows, const Context& context) {
    Nest list{.kind = Nest::Kind::kList};
    for (Sample& row : rows) list.items.push_back(std::move(row.value));
    std::vector<Element*> values;
    values.reserve(list.items.size());
    for (Element& item : list.items) values.push_back(&item);
    if (!values.empty()) {
      StatusOr<Element> batch = Stack(values, context.output, [](size_t) { return std::string(); });
      if (!absl::IsDataLoss(batch.status())) return batch;
    }
    return Element(std::move(list));
  }

  SourceSetup::Input input_;
};

Status CheckSupplied(const v1::Source& source) {
  if (InputsOf(source).size() <= 1) return {};
  return InvalidArgument("a supplied source has at most one input");
}

StatusOr<Source> BuildSupplied(SourceSetup& setup) {
  setup.label.clear();
  if (setup.inputs.empty()) return AsSource(std::make_shared<SuppliedSource>());
  return AsSource(std::make_shared<SuppliedBatches>(std::move(setup.inputs[0])));
}

const bool kSuppliedRegistered =
    RegisterSource(v1::Source::kSupplied, {
                                              .name = "supplied",
                                              .access = Access::kSupplied,
                                              .has_files = false,
                                              .identify = nullptr,
                                              .build = BuildSupplied,
                                              .check = CheckSupplied,
                                          });

}  // namespace
}  // namespace headrace
