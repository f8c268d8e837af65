// Runs every kernel on random attrs and inputs, most of which make no sense.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>

#include "headrace/base/random.h"
#include "headrace/base/thread_pool.h"
#include "headrace/ops/op.h"
#include "headrace/ops/sample_nodes.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/variables.h"

namespace headrace::ops {
namespace {

constexpr size_t kBytesMax = 1 << 16;

class BoundedAllocator final : public Allocator {
 public:
  StatusOr<Buffer> Allocate(size_t size) override {
    EXPECT_LE(size, kBytesMax);
    // No slack after the bytes, so that a sanitizer sees an overrun.
    const std::shared_ptr<char[]> block(new char[size]);
    return Buffer(block, block.get(), size);
  }
};

std::string Spell(const Tensor& tensor) {
  std::string text(tensor.data().view());
  for (const std::string& item : tensor.strings()) text += item + "|";
  return text;
}

// Makes nodes whose inputs often agree with each other, so that some get past the checks.
class Nodes {
 public:
  Nodes(const Device& device, std::string folder) : device_(device), folder_(std::move(folder)) {}

  // Whether the kernel succeeded.
  bool Run(const Op& op, uint64_t seed) {
    random_ = Random(seed);
    is_wild_ = OneIn(3);
    shape_ = AnyShape();
    type_ = OneIn(3) ? AnyType() : OneIn(2) ? Type::kFloat32 : Type::kInt32;
    if (op.family == "Lists" && !is_wild_) type_ = Type::kFloat32;
    const std::optional<SampleNode> sample =
        OneIn(8) ? std::nullopt : SampleFor(op.name, folder_ + "/file", random_);
    const Attrs attrs = sample ? sample->attrs : AttrsFor(op);
    const auto input_slots = SlotsOf(op.inputs, attrs);
    const auto output_slots = SlotsOf(op.outputs, attrs);
    if (!input_slots.ok() || !output_slots.ok()) return false;
    AttrReader reader(attrs);
    const std::string name = "node";
    ops::Setup setup{reader, name, device_};
    const Kernel kernel = op.spec.make(setup);
    if (!reader.status().ok()) return false;

    held_.clear();
    std::vector<Value> inputs;
    for (const Slot& slot : *input_slots) {
      const Value sound = sample && !OneIn(6) ? sample->inputs.at(inputs.size()) : Value();
      inputs.push_back(sound.dead() ? InputFor(op, slot) : Watched(Damaged(sound.tensor())));
    }
    std::vector<Value> outputs(output_slots->size());
    Call call{device_, inputs, outputs};
    const Status status = kernel(call);
    for (const auto& [tensor, before] : held_) EXPECT_EQ(Spell(tensor), before);
    if (op.name == "HashTableV2" && (table_.dead() || OneIn(4))) table_ = outputs[0];
    if (op.name == "HashTableV2") return status.ok();  // Tables would crowd out the stacks.
    for (size_t i = 0; status.ok() && i < outputs.size(); ++i)
      Check(outputs[i], (*output_slots)[i]);
    return status.ok();
  }

 private:
  bool OneIn(uint64_t count) { return random_.Below(count) == 0; }

  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[random_.Below(choices.size())];
  }

  int64_t AnyInt() {
    if (is_wild_ && OneIn(4)) {
      return Pick<int64_t>(
          {INT64_MIN, INT32_MIN, -33, 33, 70'000, INT32_MAX, 1LL << 40, INT64_MAX});
    }
    return Pick<int64_t>({0, 0, 0, 1, 1, 1, 2, 3, -1, is_wild_ ? -2 : 0});
  }

  Type AnyType() {
    return Pick({Type::kFloat32, Type::kFloat64, Type::kInt32, Type::kInt64, Type::kUint8,
                 Type::kUint64, Type::kBool, Type::kFloat16, Type::kComplex128, Type::kString,
                 Type::kVariant, Type::kResource});
  }

  Shape AnyShape() {
    if (is_wild_ && OneIn(8)) {
      return Pick<Shape>(
          {Shape(kRankMax, 1), {1LL << 40, 0}, {0, 1LL << 40}, {0, 1LL << 62, 8}, {1100}});
    }
    Shape shape(Pick({0, 1, 1, 2, 2, 3}));
    for (int64_t& size : shape) size = Pick({0, 1, 1, 2, 2, 3});
    return shape;
  }

  Shape ShapeFor(const std::string& name) {
    static const std::set<std::string> kScalars = {"alpha",        "lr",
                                                   "momentum",     "epsilon",
                                                   "beta1",        "beta2",
                                                   "beta1_power",  "beta2_power",
                                                   "axis",         "depth",
                                                   "on_value",     "off_value",
                                                   "index",        "prefix",
                                                   "split_dim",    "concat_dim",
                                                   "num_elements", "max_num_elements",
                                                   "alg",          "constant_values",
                                                   "sep",          "delimiter",
                                                   "minval",       "maxval"};
    if (kScalars.contains(name) && !is_wild_) return {};
    if (name == "key" && !is_wild_) return {1};
    if ((name == "counter" || name == "seed") && !is_wild_) return {2};
    const int64_t rank = std::ssize(shape_);
    if (name == "paddings" && !OneIn(4)) return {rank, 2};
    const Shape rows = ItemCount(shape_) == 0 && is_wild_ ? Shape{0} : Part(shape_, 0, 1);
    return Pick<Shape>({shape_, shape_, shape_, rows, {rank}, {}, AnyShape()});
  }

  Attrs AttrsFor(const Op& op) {
    Attrs attrs;
    for (const char* name : {"axis", "batch_dims", "begin_mask", "end_mask", "ellipsis_mask",
                             "new_axis_mask", "shrink_axis_mask", "seed", "num_elements",
                             "summarize", "maxsplit", "num_buckets", "precision"}) {
      if (OneIn(3)) attrs[name] = Attr::Int(AnyInt());
    }
    for (const char* name :
         {"transpose_a", "transpose_b", "adj_x", "adj_y", "keep_dims", "use_nesterov",
          "update_slots", "validate_shape", "incompatible_shape_error", "ignore_lookup_error",
          "resize_if_index_out_of_bounds", "allow_missing_files", "exclusive", "reverse",
          "skip_empty", "little_endian", "binary_output", "align_corners"}) {
      if (OneIn(2)) attrs[name] = Attr::Bool(OneIn(2));
    }
    for (const char* name : {"dtype", "element_dtype", "elem_type"}) attrs[name] = Attr::Of(type_);
    attrs["shape"] = Attr::Of(OneIn(2) ? PartialShape() : Shape{AnyInt()});
    attrs["value"] = Attr::Of(TensorOf(DType::kInt32, AnyShape()));
    attrs["pattern"] = Attr::String(Pick({"a.*", "(", ""}));
    attrs["rewrite"] = Attr::String(Pick({"", "\\0\\0", "\\1"}));
    attrs["message"] = attrs["separator"] = Attr::String("-");
    attrs["data_format"] = Attr::String(Pick({"NHWC", "NCHW", ""}));
    attrs["squeeze_dims"] = {.kind = Attr::Kind::kInt, .is_list = true, .ints = {AnyInt()}};
    attrs["fused_ops"] = {.kind = Attr::Kind::kString, .is_list = true, .strings = {"BiasAdd"}};
    if (OneIn(2)) attrs["fused_ops"].strings.emplace_back(Pick({"Add", "Relu", "LeakyRelu", "x"}));
    attrs["op_names"] = {.kind = Attr::Kind::kString, .is_list = true};
    while (!OneIn(3)) attrs["op_names"].strings.push_back(OneIn(2) ? "Neg" : AnyOpName());
    for (const auto* args : {&op.inputs, &op.outputs}) {
      for (const Arg& arg : *args) AddAttrsOf(arg, attrs);
    }
    return attrs;
  }

  std::string AnyOpName() { return AllOps()[random_.Below(AllOps().size())].name; }

  void AddAttrsOf(const Arg& arg, Attrs& attrs) {
    if (!arg.count_attr.empty()) attrs[arg.count_attr] = Attr::Int(Pick({0, 1, 1, 2, 3}));
    if (arg.type_attr.empty()) return;
    const std::string& name = arg.type_attr;
    const bool is_item = name == "T" || name == "Tparams" || name.ends_with("dtype") || arg.is_list;
    const Type type = is_wild_ && OneIn(6) ? AnyType()
                      : is_item            ? type_
                                           : Pick({Type::kInt32, Type::kInt64});
    Attr& attr = attrs[name] = Attr::Of(type);
    attr.is_list = arg.is_list;
    if (arg.is_list) attr.ints.resize(Pick({0, 1, 1, 2}), static_cast<int64_t>(type));
    // The shape of a random tensor has the type T.
    if (name == "T" && arg.name == "shape") attr = Attr::Of(Type::kInt32);
  }

  Tensor TensorOf(DType dtype, const Shape& shape) {
    const size_t count = *ItemCount(shape);
    if (IsString(dtype)) {
      std::vector<std::string> strings(count);
      for (std::string& text : strings) {
        text = OneIn(2) ? "" : Pick({"a", "3 0,1", "2 2 -:1,1", "2 -", "9 5,9", "1 -1,1", " : "});
      }
      return {dtype, shape, std::move(strings)};
    }
    const size_t item_size = ItemSize(dtype);
    const size_t size = count * item_size;
    const size_t offset = OneIn(4) ? 1 : 0;
    const std::shared_ptr<char[]> block(new char[offset + size]());
    for (size_t i = 0; i < count; ++i) {
      char* item = block.get() + offset + i * item_size;
      const int64_t number = AnyInt();
      const double real =
          is_wild_ && OneIn(6) ? Pick<double>({NAN, INFINITY, 1e-40}) : static_cast<double>(number);
      const auto narrow = static_cast<float>(real);
      const void* bytes = &number;
      if (dtype == DType::kFloat32) bytes = &narrow;
      if (dtype == DType::kFloat64) bytes = &real;
      std::memcpy(item, bytes, std::min(item_size, sizeof(number)));
    }
    return {dtype, shape, Buffer(block, block.get() + offset, size)};
  }

  // Now and then, a copy with one item changed.
  Tensor Damaged(const Tensor& sound) {
    if (Count(sound) == 0 || !OneIn(3)) return sound;
    const size_t index = random_.Below(Count(sound));
    if (!IsString(sound.dtype())) {
      Tensor copy = CopyOf(device_, sound).value();
      const Tensor item = TensorOf(sound.dtype(), {});
      CopyBytes(item.data().view(), Items<char>(copy) + index * item.data().size());
      return copy;
    }
    std::vector<std::string> strings(sound.strings().begin(), sound.strings().end());
    std::string& text = strings[index];
    text.replace(random_.Below(text.size() + 1), OneIn(4) ? text.size() : 1, 1,
                 static_cast<char>(random_.Next()));
    return {sound.dtype(), sound.shape(), std::move(strings)};
  }

  // The kernel must leave it alone, unless nobody else can see it.
  Tensor Watched(Tensor tensor) {
    if (OneIn(2)) {
      held_.emplace_back(tensor, Spell(tensor));
    } else if (OneIn(2) && !IsString(tensor.dtype())) {
      // Only its being frozen tells that this one is shared.
      held_.emplace_back(tensor, Spell(tensor));
      Buffer only(std::make_shared<Tensor>(tensor), tensor.data().data(), tensor.data().size());
      only.Freeze();
      return {tensor.dtype(), tensor.shape(), std::move(only)};
    }
    return tensor;
  }

  void Initialise(Variable& variable, Type type) {
    variable.tensor.reset();
    const StatusOr<DType> dtype = DTypeOf(is_wild_ && OneIn(4) ? AnyType() : type);
    const Shape shape = OneIn(8) ? AnyShape() : shape_;
    if (!dtype.ok() || !CheckShape(shape).ok() || OneIn(20)) return;
    // As an assignment leaves it.
    Tensor tensor = TensorOf(*dtype, shape);
    if (!IsAligned(tensor)) tensor = CopyOf(device_, tensor).value();
    variable.tensor = Watched(std::move(tensor));
  }

  Value AnyObject(const Op& op, Type type) {
    const bool wants_table = (op.family == "Lookup tables") != OneIn(20);
    if (type == Type::kResource && wants_table && !table_.dead()) return table_;
    const std::vector<Value>& made = objects_[type];
    if (type == Type::kVariant || (!made.empty() && OneIn(4))) {
      return made[random_.Below(made.size())];
    }
    auto handle = std::make_shared<Handle>();
    handle->device = OneIn(30) ? "elsewhere" : device_.name;
    handle->name = Pick({"a", "b", "c"});
    Initialise(*device_.variables->FindOrAdd("", handle->name), type_);
    return Value(handle);
  }

  Value InputFor(const Op& op, const Slot& slot) {
    if (slot.is_ref) {
      auto reference = std::make_shared<Reference>();
      reference->variable = device_.variables->FindOrAdd("", Pick({"a", "b", "c"}));
      reference->item_type = slot.type;
      Initialise(*reference->variable, slot.type);
      return Value(reference);
    }
    if (slot.type == Type::kVariant && objects_[slot.type].empty()) return Nothing();
    if (slot.type == Type::kVariant || slot.type == Type::kResource)
      return AnyObject(op, slot.type);
    const Shape shape = ShapeFor(slot.arg->name);
    if (op.family == "Checkpoints" && !is_wild_ && slot.arg->type_attr.empty()) {
      return CheckpointArgument(slot.arg->name);
    }
    const DType dtype = DTypeOf(slot.type).value();
    if (slot.arg->name == "element_shape" && !is_wild_ && !OneIn(4)) {
      return Tensor(dtype, {}, Buffer::CopyOf(std::string(ItemSize(dtype), '\xff')));  // Any.
    }
    return Watched(TensorOf(dtype, shape));
  }

  Tensor CheckpointArgument(const std::string& name) {
    std::string text = folder_ + Pick({"/x", "/y"});
    if (name == "tensor_names") text = "a";
    if (name == "shape_and_slices") text = Pick({"", "", "3 0,1", "3 1,2", "2 2 -:1,1", "2 -"});
    return {DType::kBytes, {1}, std::vector{text}};
  }

  Value Nothing() {
    Value nothing;
    const Attrs attrs;
    AttrReader reader(attrs);
    ops::Setup setup{reader, device_.name, device_};
    Call call{device_, {}, {&nothing, 1}};
    EXPECT_EQ(FindOp("OptionalNone")->spec.make(setup)(call), Status());
    return nothing;
  }

  void Check(const Value& output, const Slot& slot) {
    ASSERT_FALSE(output.dead());
    EXPECT_EQ(output.type(), slot.type);
    EXPECT_EQ(output.As<Reference>() != nullptr, slot.is_ref);
    if (output.is_tensor()) {
      const Tensor& tensor = output.tensor();
      const size_t count = ItemCount(tensor.shape()).value();
      EXPECT_LE(tensor.shape().size(), kRankMax);
      EXPECT_EQ(tensor.data().size(), count * ItemSize(tensor.dtype()));
      EXPECT_EQ(tensor.strings().size(), IsString(tensor.dtype()) ? count : 0);
      EXPECT_LE(Spell(tensor).size(), 2 * kBytesMax);
    } else if (!slot.is_ref && !output.As<Handle>()) {
      std::vector<Value>& made = objects_[slot.type];
      constexpr size_t kObjectsMax = 16;
      (made.size() < kObjectsMax ? made.emplace_back() : made[random_.Below(kObjectsMax)]) = output;
    }
  }

  const Device& device_;
  const std::string folder_;
  Random random_{0};
  bool is_wild_ = false;
  Shape shape_;
  Type type_ = Type::kFloat32;
  std::vector<std::pair<Tensor, std::string>> held_;
  std::map<Type, std::vector<Value>> objects_;  // Results, which later nodes use.
  Value table_;
};

TEST(RandomNodes, EveryKernelGivesAStatusOrWhatItsSignaturePromises) {
  const std::string folder = absl::StrCat(testing::TempDir(), "nodes-", Entropy());
  std::filesystem::create_directory(folder);
  std::ofstream(folder + "/file") << kSampleFile;
  Variables variables("");
  ThreadPool pool("nodes", 2);
  BoundedAllocator allocator;
  const Device device{"device", &variables, &pool, &allocator, DataRoot::Open(folder).value(),
                      kBytesMax};
  Nodes nodes(device, folder);
  std::set<std::string> never_ran;
  for (const Op& op : AllOps()) {
    if (op.spec.make) never_ran.insert(op.name);
  }
  // --gtest_random_seed tries others.
  const uint64_t key = GTEST_FLAG_GET(random_seed);
  for (int round = 0; round < 400 && !HasFailure(); ++round) {
    for (const Op& op : AllOps()) {
      if (!op.spec.make) continue;
      SCOPED_TRACE(absl::StrCat(op.name, " in round ", round, " of seed ", key));
      if (nodes.Run(op, MixKey(key, round, &op - AllOps().data()))) never_ran.erase(op.name);
    }
  }
  std::filesystem::remove_all(folder);
  if (key != 0) return;
  EXPECT_EQ(never_ran, std::set<std::string>{"Placeholder"});
}

}  // namespace
}  // namespace headrace::ops
