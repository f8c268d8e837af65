// The kinds of stages and sources. Each file in stages/ and sources/ registers its own while the
// program starts, and nothing else names them. CONTRIBUTING.md shows how to add one.
#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "headrace/io/cache_options.h"
#include "headrace/pipeline/effect.h"
#include "headrace/pipeline/source.h"
#include "headrace/proto/pipeline.pb.h"

namespace headrace {

class MixOrder;
struct PlannedCourse;
struct Plan;
struct StageKind;

// Runs pipelines that another system has described. Filled in from above.
class Importer {
 public:
  virtual ~Importer() = default;
  // The source's splits. They are thread-safe, and may borrow the importer.
  virtual StatusOr<Source> Import(const v1::Source& source,
                                  std::span<const Element> constants) const = 0;
};

// A member that an initialiser must give, so that a forgotten trait does not compile.
template <typename T>
class Required {
 public:
  template <std::convertible_to<T> Value>
  constexpr Required(Value value) : value_(std::move(value)) {}
  operator T() const { return value_; }
  const T& get() const { return value_; }

 private:
  T value_;
};

// A stage whose settings have been checked, in its place in a pipeline.
struct PlannedStage {
  template <typename... Effects>
  bool Is() const {
    return (std::holds_alternative<Effects>(effect) || ...);
  }
  template <typename T>
  const T* As() const {
    return std::get_if<T>(&effect);
  }

  v1::Stage stage;
  const StageKind* kind = nullptr;
  Effect effect;
  uint64_t id = 0;            // Keys its randomness. Counts from 1, passing over shard points.
  uint64_t input_length = 0;  // Known for indexed stages only.
};

// What a job has beside its messages, which refer to these by number.
struct Attachments {
  // Each fails if the job has no such item.
  StatusOr<std::shared_ptr<const Function>> FunctionAt(const v1::FunctionRef& function) const;
  // Null unless the source `has_function` for reading URLs.
  StatusOr<std::shared_ptr<const UrlReader>> UrlsAt(bool has_function,
                                                    const v1::FunctionRef& function) const;
  StatusOr<const Element*> ConstantAt(uint32_t index) const;
  // Null if there is none, or it has another type.
  template <typename T>
  const T* Find(uint32_t index) const {
    return index < constants.size() ? constants[index].As<T>() : nullptr;
  }
  // None if there is no such constant, or it is no tensor of strings.
  std::span<const std::string> StringsAt(uint32_t index) const;
  // Likewise for a tensor of int64, of any shape.
  std::span<const int64_t> IntegersAt(uint32_t index) const;

  // Borrowed only while the program is built. A copy of an element shares its memory.
  std::span<const Element> constants;
  std::span<const std::shared_ptr<const Function>> functions;
  CacheOptions cache;  // This host's.
  // For a source only: its use of that cache. Its URLs are read through it without more ado.
  std::shared_ptr<DiskCache> disk_cache;
};

// All that a stage is built from.
struct StageSetup : PlannedStage, Attachments {
  const Describer& describer;  // It outlives the stage.
  uint32_t lanes = 0;
  uint32_t round_size = 0;      // See Plan.
  size_t skip_counter = 0;      // For a stage that drops faults: its place in Skips::counts.
  bool is_resizable = false;    // See Plan.
  bool follows_source = false;  // See FollowsSource in course.h.
  std::shared_ptr<const PlannedCourse> course;  // See Plan.
  std::string label;                            // Its name in statistics. The stage may replace it.
};

// The work of a one-to-one stage. Thread-safe unless it calls the host.
class Transform {
 public:
  virtual ~Transform() = default;
  virtual Status Apply(std::span<Sample> samples, const Context& context) const = 0;
  // Called before any Apply, with the stage that follows. Returns whether this transform now does
  // that stage's work too.
  virtual bool Fuse(const PlannedStage& /*next*/) { return false; }
};

using TransformPtr = std::shared_ptr<const Transform>;

// How a stage that is not one-to-one keeps the random access of its input.
struct RandomAccess {
  // Given the input's length. Either may be kEndless.
  Required<StatusOr<uint64_t> (*)(const v1::Stage&, uint64_t)> length;
  // Where in the input an output is. A stage has either this,
  Place (*find)(const PlannedStage&, Place, uint64_t seed, uint64_t epoch) = nullptr;
  // or this, if an output is made of several inputs.
  StatusOr<IndexedPtr> (*gather)(IndexedPtr input, StageSetup&) = nullptr;
};

inline StatusOr<uint64_t> SameLength(const v1::Stage&, uint64_t length) { return length; }

// Fails, naming the Python argument, unless the settings are valid. Nothing else checks them.
using CheckStage = Status (*)(const v1::Stage&);
using MakeTransform = StatusOr<std::unique_ptr<Transform>> (*)(StageSetup&);

struct StageKind {
  Required<const char*> name;  // Of the Python method.
  Required<CheckStage> check;
  Required<Effect (*)(const v1::Stage&)> effect;
  Required<std::optional<RandomAccess>> random_access;  // None: lanes begin at this stage.
  Required<StatusOr<CursorFactory> (*)(CursorFactory input, StageSetup&)> cursor;
  MakeTransform transform = nullptr;     // Set by OneToOneKind, in place of the last two.
  const char* name_in_states = nullptr;  // If it is not `name`.
};

StageKind OneToOneKind(const char* name, CheckStage check, MakeTransform transform);
// For a stage whose every setting is valid.
inline Status NoCheck(const v1::Stage&) { return {}; }
// For example "size must be at least 1, not 0".
template <typename T>
Status CheckRange(const char* argument, T value, std::type_identity_t<T> low,
                  std::type_identity_t<T> high = std::numeric_limits<T>::max()) {
  if (value >= low && value <= high) return {};
  if (value > high) return InvalidArgument(argument, " must be at most ", high, ", not ", value);
  return InvalidArgument(argument, " must be at least ", low, ", not ", value);
}
inline Status CheckFraction(const char* argument, double value) {
  if (value >= 0 && value <= 1) return {};
  return InvalidArgument(argument, " must be from 0 to 1, not ", value);
}

// How a source gives its samples.
enum class Access {
  kRandom,         // By index.
  kSupplied,       // By index, without end, from bytes that the reader sends with each request.
  kSplits,         // In order, from numbered splits.
  kInputs,         // From other pipelines: split n merges lane n of each. See also Plan::mix_order.
  kIndexedInputs,  // By index, from other pipelines, which must be indexed: one after another.
};

using SourceInputs = google::protobuf::RepeatedPtrField<v1::Source::Mix::Input>;

// All that a source is built from.
struct SourceSetup : Attachments {
  struct Input {
    CursorFactory open;  // For Access::kInputs.
    std::shared_ptr<const Describer> describer;
    IndexedPtr indexed;  // For Access::kIndexedInputs, with its length.
    uint64_t length = 0;
    std::string name;            // Of a mix's input.
    std::vector<double> shares;  // For Access::kInputs: the part of its data in each of its lanes.
  };

  const v1::Source& source;
  std::vector<Input> inputs;
  const Importer* importer = nullptr;
  std::string label;         // Its name in statistics. The source may replace it.
  bool is_shuffled = false;  // Whether it will be asked for indices in a random order.
  std::shared_ptr<const MixOrder> mix_order;  // See Plan. The inputs are then `indexed`.
  const Plan* plan = nullptr;
};

struct SourceKind {
  Required<const char*> name;  // Of the Python function.
  Required<Access> access;
  Required<bool> has_files;  // Whether sharding="file" may divide it.
  // Adds the source's files to its `versions`, or its values to the digest. See identity.h.
  // Null if the constants hold neither.
  Required<void (*)(v1::Source&, const Attachments&, v1::ValueDigest&)> identify;
  // Must check that the constants are what the message says: they come from the network.
  Required<StatusOr<Source> (*)(SourceSetup&)> build;
  Status (*check)(const v1::Source&) = nullptr;  // For a source that has settings with limits.
  // For a source whose length is in its files. Runs once, when the source is made: sets the length,
  // and returns a constant with what workers need to know, so that they need not read it again.
  StatusOr<Element> (*inspect)(v1::Source&, std::span<File>) = nullptr;
  // For Access::kIndexedInputs: it has just its first input's samples, and a `length` of its own.
  bool stands_in = false;
  // It runs another system's pipeline, whose course cannot change. See CountsSourceSamples.
  bool is_foreign = false;
};

// To initialise a constant in the kind's own file. Each returns true.
bool RegisterStage(v1::Stage::KindCase kind_case, const StageKind& kind,
                   v1::ImageStage::OpCase op_case = v1::ImageStage::OP_NOT_SET);
bool RegisterSource(v1::Source::KindCase kind_case, const SourceKind& kind);

// Each fails if the message is of no registered kind.
StatusOr<const StageKind*> KindOf(const v1::Stage& stage);
StatusOr<const SourceKind*> KindOf(const v1::Source& source);
bool HasAccess(const v1::Source& source, Access access);
// None unless it takes its samples from other pipelines.
inline const SourceInputs& InputsOf(const v1::Source& source) {
  if (!source.cached().inputs().empty()) return source.cached().inputs();
  if (HasAccess(source, Access::kSupplied)) return source.supplied().inputs();
  return HasAccess(source, Access::kIndexedInputs) ? source.concatenate().inputs()
                                                   : source.mix().inputs();
}
inline auto& MutableInput(v1::Source& source, int i) {
  if (!source.cached().inputs().empty()) return *source.mutable_cached()->mutable_inputs(i);
  if (HasAccess(source, Access::kSupplied)) return *source.mutable_supplied()->mutable_inputs(i);
  return HasAccess(source, Access::kIndexedInputs)
             ? *source.mutable_concatenate()->mutable_inputs(i)
             : *source.mutable_mix()->mutable_inputs(i);
}

// For a sample that has come from one of a source's `count` inputs. Its key, its identity and its
// origin then differ from those of any other input's samples.
template <typename SampleOrRow>
void MarkInput(SampleOrRow& sample, size_t input, size_t count) {
  sample.key = MixKey(sample.key, input);
  sample.identity = MixKey(sample.identity, input);
  sample.origin.input = sample.origin.input * count + input;
}
// For such an origin. For example "sample 17 in input 2 of mix".
template <typename Inputs>
std::string DescribeInInput(const Inputs& inputs, Origin origin, const char* source) {
  const uint64_t input = origin.input % inputs.size();
  origin.input /= inputs.size();
  return absl::StrCat(inputs[input].describer->DescribeOrigin(origin), " in input ", input, " of ",
                      source);
}
template <typename Inputs>
StatusOr<Provenance> FindInInput(const Inputs& inputs, Origin origin, const Context& context) {
  const uint64_t input = origin.input % inputs.size();
  origin.input /= inputs.size();
  HR_ASSIGN_OR_RETURN(Provenance found, inputs[input].describer->ProvenanceOf(origin, context));
  found.AddInput(inputs[input].name, input);
  return found;
}

// The stages by their `name`, and the sources by their field of v1::Source.
std::vector<std::string> StageNames();
std::vector<std::string> SourceNames();

// For a source whose constants are not what its message says.
inline Status MismatchedData() {
  return InvalidArgument("the pipeline's source does not match its data");
}

}  // namespace headrace
