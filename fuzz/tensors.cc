// Tensors in messages and in checkpoints. What is accepted must survive being written again.
#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <cstring>

#include "headrace/formats/checkpoint/bundle_data.h"
#include "headrace/formats/checkpoint/bundle_index.h"
#include "headrace/formats/checkpoint/sorted_table.h"
#include "headrace/io/checksum.h"
#include "headrace/ops/tensor_proto.h"
#include "headrace/proto/checkpoint.pb.h"
#include "headrace/session/tensor_message.h"
#include "target.h"

namespace headrace::fuzz {
namespace {

using google::protobuf::io::CodedInputStream;

CodedInputStream Stream(std::string_view bytes) {
  return CodedInputStream(reinterpret_cast<const uint8_t*>(bytes.data()),
                          static_cast<int>(bytes.size()));
}

bool Same(const Tensor& one, const Tensor& other) {
  return one.dtype() == other.dtype() && one.shape() == other.shape() &&
         one.data().view() == other.data().view() &&
         std::ranges::equal(one.strings(), other.strings());
}

bool Same(const ops::Value& one, const StatusOr<ops::Value>& other) {
  if (!other.ok() || one.type() != other->type()) return false;
  return !one.is_tensor() || Same(one.tensor(), other->tensor());
}

const Tensor kNumbers(DType::kInt16, {2, 3}, Buffer::CopyOf("aabbccddeeff"));
const Tensor kStrings(DType::kBytes, {3}, {"one", "", "three"});

bool RunTensor(uint8_t /*choice*/, std::string_view bytes) {
  constexpr size_t kRoom = 1 << 16;
  tf::Tensor message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return false;
  size_t room = kRoom;
  const StatusOr<ops::Value> value = ops::DecodeValue(message, room);
  if (!value.ok()) return false;
  message.Clear();
  const Buffer content = ops::EncodeValue(*value, message).value();
  Require(Same(*value, ops::DecodeValue(message, room = kRoom, content)), "a value comes back");
  if (!value->is_tensor()) return true;
  message.Clear();
  ops::EncodeConstant(value->tensor(), message);
  Require(Same(*value, ops::DecodeValue(message, room = kRoom)), "a constant comes back");
  return true;
}

std::vector<Input> TensorSeeds() {
  std::vector<Input> seeds;
  for (const Tensor& tensor : {kNumbers, kStrings}) {
    tf::Tensor message;
    const Buffer content = ops::EncodeValue(tensor, message).value();
    message.set_content(std::string(content.view()));
    seeds.push_back({0, message.SerializeAsString()});
  }
  tf::Tensor lists;
  ops::EncodeConstant(kStrings, lists);
  lists.add_floats(1);
  lists.add_ints(-1);
  lists.add_bools(true);
  lists.mutable_complex_floats()->Resize(2, 1);
  lists.add_handles("\x1a\x01v");
  for (const int type : {1, 6, 7, 8, 10, 20}) {
    lists.set_type(type);
    if (type == static_cast<int>(ops::Type::kResource)) lists.clear_shape();
    seeds.push_back({0, lists.SerializeAsString()});
  }
  return seeds;
}

// A few bytes may rightly stand for 2 GiB, which is too slow to fuzz. This errs towards yes.
bool MayHaveHugeTensor(std::string_view bytes) {
  double items = 1;
  for (size_t at = 0; at + 2 < bytes.size(); ++at) {
    uint64_t size = 0;
    const bool is_axis =
        (bytes[at] & 0x7f) == 0x08 && Stream(bytes.substr(at + 1)).ReadVarint64(&size);
    if (is_axis && size <= INT32_MAX) items *= static_cast<double>(std::max<uint64_t>(size, 1));
  }
  return items > 1 << 20;
}

bool RunTensorMessage(uint8_t choice, std::string_view bytes) {
  if (MayHaveHugeTensor(bytes)) return false;
  const session::TensorField field{.number = 2, .is_named = choice % 2 == 0};
  rpc::Payload payload;
  for (size_t turn = 0; !bytes.empty(); ++turn) {
    payload.push_back(Buffer::Adopt(std::string(bytes.substr(0, turn % 2 * (1 + choice / 2)))));
    bytes.remove_prefix(payload.back().size());
  }
  tf::TensorName fields;
  const auto items = session::Unpack(payload, fields, field, HeapAllocator());
  if (!items.ok()) return false;
  std::vector<session::NamedValue> values;
  for (const auto& [name, value] : *items) {
    if (value.ok()) values.push_back({name, *value});
  }
  const rpc::Payload packed = session::Pack(fields, field, values).value();
  const auto again = session::Unpack(packed, fields, field, HeapAllocator());
  const auto same = [](const session::NamedValue& sent, const session::ReceivedValue& received) {
    return sent.name == received.name && Same(sent.value, received.value);
  };
  Require(again.ok() && std::ranges::equal(values, *again, same), "a message comes back");
  return !values.empty() && values.size() == items->size();
}

std::vector<Input> TensorMessageSeeds() {
  tf::TensorName fields;
  fields.set_name("step");
  const std::vector<session::NamedValue> values = {{"x", kNumbers}, {"y", kStrings}};
  return {{6, rpc::Joined(session::Pack(fields, {2, true}, values).value())},
          {255, rpc::Joined(session::Pack(fields, {2, false}, values).value())}};
}

// Puts right the checksums of a table with one block of data, which a mutation seldom does.
std::string SealTable(std::string table) {
  constexpr size_t kFooterBytes = 48;
  constexpr size_t kTrailerBytes = 5;
  if (table.size() < kFooterBytes) return table;
  CodedInputStream footer = Stream(std::string_view(table).substr(table.size() - kFooterBytes));
  uint32_t placement[4] = {};  // The offset and size of the list of filters, and of the index.
  for (uint32_t& number : placement) footer.ReadVarint32(&number);
  const auto seal = [&](size_t start, size_t size) {
    if (size > table.size() || start + size + kTrailerBytes > table.size()) return;
    const uint32_t checksum = MaskedCrc().Add({table.data() + start, size + 1}).value();
    std::memcpy(table.data() + start + size + 1, &checksum, sizeof checksum);
  };
  seal(0, placement[0] - kTrailerBytes);
  seal(placement[2], placement[3]);
  return table;
}

bool CheckIndex(std::string_view bytes) {
  const StatusOr<bundle::Index> index = bundle::Index::Decode(bytes);
  if (!index.ok()) return false;
  for (const auto& [name, entry] : index->entries) {
    for (const bundle::Slice& slice : entry.slices) bundle::SliceKey(name, slice);
  }
  const std::string written = index->Encode().value();
  Require(bundle::Index::Decode(written).value().Encode().value() == written,
          "an index comes back");
  return true;
}

// The checksum and the bytes of up to seven strings.
bool CheckStrings(int64_t count, std::string_view bytes) {
  uint32_t checksum = 0;
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&checksum), sizeof checksum));
  const auto tensor = bundle::DecodeTensor(DType::kBytes, {count}, Buffer::CopyOf(bytes), checksum);
  const auto drop = [](std::string_view) { return Status(); };
  Require(!tensor.ok() || bundle::EncodeTensor(*tensor, drop).value() == checksum,
          "strings keep their checksum");
  return tensor.ok();
}

bool RunCheckpoint(uint8_t choice, std::string_view bytes) {
  if (choice % 4 == 0) return CheckIndex(bytes);
  if (choice % 4 == 1) return CheckIndex(SealTable(std::string(bytes)));
  if (choice % 4 == 2) return CheckStrings(choice / 4 % 8, bytes);
  checkpoint::Header header;
  header.set_shards(2);
  return CheckIndex(EncodeTable({{"", header.SerializeAsString()}, {"x", std::string(bytes)}}));
}

std::vector<Input> CheckpointSeeds() {
  const bundle::Slice slice{{1, 0}, {2, bundle::Slice::kAll}};
  const bundle::Index index{
      .shards = 2,
      .entries = {{"part", {.type = 1, .shape = {4, 3}, .slices = {slice}}},
                  {"plain", {.type = 7, .shape = {2}, .shard = 1, .offset = 8, .size = 9}}}};
  const std::string table = index.Encode().value();
  std::string data;
  const uint32_t checksum = *bundle::EncodeTensor(kStrings, [&](std::string_view bytes) {
    data += bytes;
    return Status();
  });
  data.insert(0, reinterpret_cast<const char*>(&checksum), sizeof checksum);
  return {{0, table}, {1, table}, {14, data}, {3, DecodeTable(table, 1 << 20)->at("part")}};
}

}  // namespace

const Target kTensor = {"tensor", RunTensor, TensorSeeds, /*takes_protobuf=*/true};
const Target kTensorMessage = {"tensor_message", RunTensorMessage, TensorMessageSeeds,
                               /*takes_protobuf=*/true};
const Target kCheckpoint = {"checkpoint", RunCheckpoint, CheckpointSeeds, /*takes_protobuf=*/true};

}  // namespace headrace::fuzz
