#include "headrace/stages/field_op.h"

#include <mutex>

#include "absl/container/inlined_vector.h"
#include "absl/strings/numbers.h"
#include "headrace/pipeline/stage_times.h"

namespace headrace {
namespace {

// One buffer with a row for each sample, made when the first sample tells its size. Thread-safe.
class Slab {
 public:
  Slab(Allocator& allocator, size_t rows) : allocator_(allocator), rows_(rows) {}

  StatusOr<Buffer> Row(size_t row, size_t bytes) {
    std::lock_guard lock(mutex_);
    if (!whole_.owner()) {
      HR_ASSIGN_OR_RETURN(whole_, allocator_.Allocate(rows_ * bytes));
    }
    if (whole_.size() != rows_ * bytes) return allocator_.Allocate(bytes);  // A size of its own.
    return whole_.Slice(row * bytes, bytes);
  }

 private:
  Allocator& allocator_;
  size_t rows_;
  std::mutex mutex_;
  Buffer whole_;  // Guarded by mutex_.
};

class SlabRow final : public Allocator {
 public:
  SlabRow(Slab& slab, size_t row) : slab_(slab), row_(row) {}
  StatusOr<Buffer> Allocate(size_t bytes) override { return slab_.Row(row_, bytes); }

 private:
  Slab& slab_;
  size_t row_;
};

// Null if there is no such item.
Element* FindByPath(Element& value, const Key& path) {
  Nest* nest = value.As<Nest>();
  if (nest == nullptr) return nullptr;
  if (Element* item = nest->Find(path)) return item;
  const auto* name = std::get_if<std::string>(&path);
  if (name == nullptr) return nullptr;
  if (int64_t position = 0; absl::SimpleAtoi(*name, &position)) return nest->Find(position);
  for (size_t dot = name->find('.'); dot != std::string::npos; dot = name->find('.', dot + 1)) {
    const std::string first = name->substr(0, dot);
    Element* outer =
        first.find('.') == std::string::npos ? FindByPath(value, first) : nest->Find(first);
    if (Element* item = outer ? FindByPath(*outer, name->substr(dot + 1)) : nullptr) return item;
  }
  return nullptr;
}

class FieldTransform final : public Transform {
 public:
  FieldTransform(std::unique_ptr<FieldOp> op, std::optional<Key> field, std::optional<Key> into,
                 const StageSetup& setup)
      : op_(std::move(op)),
        field_(std::move(field)),
        into_(std::move(into)),
        name_(setup.kind->name),
        describer_(setup.describer),
        ids_{setup.id} {}

  bool Fuse(const PlannedStage& next) override {
    if (!op_->Fuse(next)) return false;
    ids_.push_back(next.id);
    return true;
  }

  Status Apply(std::span<Sample> samples, const Context& context) const override {
    // Only this thread may touch a host's value.
    for (Sample& sample : samples) {
      HR_RETURN_IF_ERROR(Attempt(
          sample, context, [&] { return describer_.Materialize(sample, name_, context.scratch); }));
    }
    Slab slab(context.output, samples.size());
    std::vector<std::string> damage(samples.size());
    HR_RETURN_IF_ERROR(Stopwatch::ParallelFor(context.threads, samples.size(), [&](size_t i) {
      Sample& sample = samples[i];
      return Attempt(sample, context, [&]() -> Status {
        HR_RETURN_IF_ERROR(describer_.Enter(context, name_, sample));
        SlabRow row(slab, i);
        auto found = Run(sample, context, op_->GivesOneSize() ? row : context.scratch);
        if (!found.ok()) return describer_.Annotate(found.status(), name_, sample);
        damage[i] = *std::move(found);
        return {};
      });
    }));
    for (size_t i = 0; context.flaws && i < samples.size(); ++i) {
      if (damage[i].empty() || ++context.flaws->damaged > Flaws::kMessagesMax) continue;
      context.flaws->damage.push_back(describer_.Describe(samples[i]) + ": " + damage[i]);
    }
    return {};
  }

 private:
  // Returns FieldResult::damage.
  StatusOr<std::string> Run(Sample& sample, const Context& context, Allocator& allocator) const {
    HR_ASSIGN_OR_RETURN(Element * value, FindField(sample.value, field_));
    absl::InlinedVector<uint64_t, 8> keys;
    for (uint64_t id : ids_) keys.push_back(context.Key(sample.key, id));
    HR_ASSIGN_OR_RETURN(FieldResult result,
                        op_->Apply(*value, {keys, allocator, context.scratch, sample}));
    if (into_) {
      HR_ASSIGN_OR_RETURN(value, PlaceOfResult(sample.value, field_, into_));
    }
    *value = std::move(result.value);
    for (auto& [key, other] : result.others) {
      if (!into_ && !field_) return DataError("it has no room for a field ", DescribeKey(key));
      value = FindByPath(sample.value, key);
      if (value == nullptr) {
        HR_ASSIGN_OR_RETURN(value, PlaceOfResult(sample.value, into_ ? into_ : field_, key));
      }
      *value = std::move(other);
    }
    return std::move(result.damage);
  }

  std::unique_ptr<FieldOp> op_;
  std::optional<Key> field_;
  std::optional<Key> into_;
  const char* name_;
  const Describer& describer_;
  std::vector<uint64_t> ids_;  // Of its stage and those fused with it.
};

}  // namespace

std::unique_ptr<Transform> ApplyToField(std::unique_ptr<FieldOp> op, std::optional<Key> field,
                                        std::optional<Key> into, const StageSetup& setup) {
  return std::make_unique<FieldTransform>(std::move(op), std::move(field), std::move(into), setup);
}

StatusOr<Element*> PlaceOfResult(Element& sample, const std::optional<Key>& field,
                                 const std::optional<Key>& into) {
  if (!into) return FindField(sample, field);
  if (!field) sample = Element(Nest{});
  Nest& nest = *sample.As<Nest>();
  if (Element* item = nest.Find(*into)) return item;
  if (nest.kind != Nest::Kind::kDict) {
    return DataError("it is ", sample.Describe(), ", which cannot get a field ", DescribeKey(*into),
                     "; pass into=None to replace ", DescribeKey(*field));
  }
  nest.keys.push_back(*into);
  return &nest.items.emplace_back();
}

StatusOr<Element*> FindNestedField(Element& sample, const Key& field) {
  if (Element* item = FindByPath(sample, field)) return item;
  return FindField(sample, field);
}

}  // namespace headrace
