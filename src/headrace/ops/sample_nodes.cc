#include "headrace/ops/sample_nodes.h"

#include "headrace/media/image_testing.h"

namespace headrace::ops {
namespace {

using std::string_literals::operator""s;

template <typename T>
Tensor Numbers(DType dtype, Shape shape, const std::vector<T>& items) {
  const std::string_view bytes(reinterpret_cast<const char*>(items.data()),
                               items.size() * sizeof(T));
  return {dtype, std::move(shape), Buffer::CopyOf(bytes)};
}

Tensor Ints(const std::vector<int32_t>& items) {
  return Numbers(DType::kInt32, {std::ssize(items)}, items);
}

Tensor Int(int32_t item) { return Ints({item}).Row(0); }
Tensor Real(float item) { return Numbers<float>(DType::kFloat32, {}, {item}); }

Tensor Halves(const Shape& shape) {
  return Numbers(DType::kFloat32, shape, std::vector(*ItemCount(shape), 0.5F));
}

Tensor Texts(const std::vector<std::string>& items) {
  return {DType::kBytes, {std::ssize(items)}, items};
}

Tensor ShapeText(const std::string& item) { return Texts({item}).Row(0); }

Attr Types(const std::vector<Type>& types) {
  Attr attr{.kind = Attr::Kind::kType, .is_list = true};
  for (const Type type : types) attr.ints.push_back(static_cast<int64_t>(type));
  return attr;
}

const Attr kInt32 = Attr::Of(Type::kInt32);
const Attr kFloat32 = Attr::Of(Type::kFloat32);

SampleNode ImageFile(const std::string& op, Random& random) {
  const TestImage image = Noise({5, 6, random.Below(2) == 0 ? 1 : 3}, random);
  constexpr int kColorTypes[] = {0, 2, 3, 4, 6};
  constexpr int kChannels[] = {1, 3, 1, 2, 4};
  const size_t kind = random.Below(std::size(kColorTypes));
  const std::string file = random.Below(2) == 0
                               ? EncodeJpeg(image)
                               : EncodePng(5, 6, kColorTypes[kind], 8, false,
                                           Noise({5, 6, kChannels[kind]}, random).bytes);
  SampleNode node{{{"channels", Attr::Int(Between(random, 0, 4))}}, {ShapeText(file)}};
  if (op == "DecodeAndCropJpeg") node.inputs.emplace_back(Ints({1, 2, 4, 3}));
  return node;
}

SampleNode Examples(Random& random) {
  // The features are a = [7, 8] and b = ["x"].
  const std::string record =
      "\x0a\x19\x0a\x0b\x0a\x01"
      "a\x12\x06\x1a\x04\x0a\x02\x07\x08\x0a\x0a\x0a\x01"
      "b\x12\x05\x0a\x03\x0a\x01x"s;
  const bool is_swapped = random.Below(2) == 0;
  const Type dense = is_swapped ? Type::kString : Type::kInt64;
  const Tensor fill = is_swapped ? ShapeText("?") : Numbers<int64_t>(DType::kInt64, {}, {1});
  const Shape shape =
      is_swapped && random.Below(2) == 0 ? Shape{} : Shape{-1, Between(random, 0, 2)};
  return {{{"num_sparse", Attr::Int(1)},
           {"sparse_types", Types({is_swapped ? Type::kInt64 : Type::kString})},
           {"Tdense", Types({dense})},
           {"dense_shapes", {.kind = Attr::Kind::kShape, .is_list = true, .shapes = {shape}}},
           {"ragged_value_types", Types({Type::kFloat32})},
           {"ragged_split_types", Types({Type::kInt32})}},
          {Texts({record, "", record}), Texts({}), Texts({is_swapped ? "a" : "b"}),
           Texts({is_swapped ? "b" : "a"}), Texts({"c"}), fill}};
}

SampleNode RaggedToDense(Random& random) {
  const bool has_ids = random.Below(2) == 0;
  Attr kinds{.kind = Attr::Kind::kString, .is_list = true, .strings = {"ROW_SPLITS", "ROW_SPLITS"}};
  if (has_ids) kinds.strings = {"FIRST_DIM_SIZE", "VALUE_ROWIDS"};
  return {{{"Tshape", kInt32},
           {"T", kFloat32},
           {"Tindex", kInt32},
           {"num_row_partition_tensors", Attr::Int(2)},
           {"row_partition_types", kinds}},
          {has_ids ? Ints({-1, 1, 2}) : Int(-1), Halves({3, 2}), Real(0),
           has_ids ? Int(3) : Ints({0, 0, 2}), has_ids ? Ints({0, 0, 2}) : Ints({0, 1, 3})}};
}

}  // namespace

std::optional<SampleNode> SampleFor(const std::string& op, const std::string& path,
                                    Random& random) {
  if (op.ends_with("Jpeg") || op == "DecodePng" || op == "DecodeImage" ||
      op == "ExtractJpegShape") {
    return ImageFile(op, random);
  }
  if (op == "ParseExampleV2") return Examples(random);
  if (op == "RaggedTensorToTensor") return RaggedToDense(random);
  if (op == "ReadFile") return SampleNode{{}, {ShapeText(path)}};
  if (op == "ParseTensor") {
    // It lists one int32 for the shape [2].
    return SampleNode{{{"out_type", kInt32}},
                      {ShapeText("\x08\x03\x12\x04\x12\x02\x08\x02\x38\x07")}};
  }
  if (op == "MirrorPad") {
    const Attr mode = Attr::String(random.Below(2) == 0 ? "REFLECT" : "SYMMETRIC");
    return SampleNode{{{"T", kFloat32}, {"mode", mode}},
                      {Halves({2, 3}), Numbers<int32_t>(DType::kInt32, {2, 2}, {1, 0, 2, 1})}};
  }
  if (op == "_FusedMatMul") {
    Attr fused{.kind = Attr::Kind::kString, .is_list = true, .strings = {"BiasAdd", "LeakyRelu"}};
    fused.strings.resize(Between(random, 1, 2));
    return SampleNode{{{"T", kFloat32}, {"num_args", Attr::Int(1)}, {"fused_ops", fused}},
                      {Halves({2, 3}), Halves({3, 2}), Halves({2})}};
  }
  if (op.starts_with("Adjust")) return SampleNode{{}, {Halves({2, 1, 3}), Real(0.2F)}};
  if (op.starts_with("Resize")) {
    const ImageSize size{Between(random, 1, 4), Between(random, 1, 9), Between(random, 1, 5)};
    const Shape shape = {1, size.height, size.width, size.channels};
    const bool is_real = random.Below(2) == 0;
    return SampleNode{
        {{"T", is_real ? kFloat32 : Attr::Of(Type::kUint8)},
         {"half_pixel_centers", Attr::Bool(random.Below(2) == 0)}},
        {is_real ? Halves(shape) : Numbers(DType::kUint8, shape, Noise(size, random).bytes),
         Ints({Between(random, 1, 9), Between(random, 1, 9)})}};
  }
  if (op.find("BoundingBox") != std::string::npos) {
    SampleNode node{{{"T", kInt32}, {"Tseed", kInt32}, {"seed", Attr::Int(1)}},
                    {Ints({30, 40, 3}), Halves({1, 2, 4}), Real(0.1F)}};
    if (op.starts_with("Stateless")) node.inputs.emplace_back(Ints({1, 2}));
    return node;
  }
  if (op == "DecodeCSV") {
    return SampleNode{{{"OUT_TYPE", Types({Type::kInt32, Type::kString})}},
                      {Texts({R"(1,"a""b")", "2,"}), Ints({}), Texts({"c"})}};
  }
  if (op == "RaggedTensorToSparse") {
    return SampleNode{{{"RAGGED_RANK", Attr::Int(2)}, {"Tsplits", kInt32}, {"T", kFloat32}},
                      {Ints({0, 0, 2}), Ints({0, 1, 3}), Halves({3, 2})}};
  }
  if (op == "SparseToDense") {
    return SampleNode{{{"Tindices", kInt32}, {"T", kFloat32}},
                      {Ints({0, 2}), Ints({3}), Halves({2}), Real(0)}};
  }
  if (op == "HashTableV2")
    return SampleNode{{{"key_dtype", kInt32}, {"value_dtype", kFloat32}}, {}};
  if (op == "InitializeTableFromTextFileV2") {
    return SampleNode{{{"key_index", Attr::Int(0)}, {"value_index", Attr::Int(1)}},
                      {{}, ShapeText(path)}};
  }
  if (op.find("Table") != std::string::npos && op != "LookupTableSizeV2") {
    return SampleNode{{{"Tin", kInt32}, {"Tkey", kInt32}, {"Tout", kFloat32}, {"Tval", kFloat32}},
                      {{}, Ints({1, 2}), op == "LookupTableFindV2" ? Real(0) : Halves({2})}};
  }
  return std::nullopt;
}

}  // namespace headrace::ops
