// A stream's bytes, as frames and then as packets.
#include "headrace/rpc/framing.h"
#include "headrace/rpc/unary.h"
#include "headrace/tensor/codec.h"
#include "target.h"

namespace headrace::fuzz {
namespace {

std::string OnTheWire(const rpc::Frame& frame) {
  return std::string(rpc::FramePrefix(frame).view()) + rpc::Joined(frame);
}

bool CheckPacket(const rpc::Frame& frame) {
  const StatusOr<Decoded> packet = Decode(frame);
  if (!packet.ok()) return false;
  for (const Element& element : packet->elements) {
    Require(element.ByteSize() > 0 && !element.Describe().empty(), "an element can be described");
  }
  const rpc::Frame written = Encode(packet->header.view(), packet->elements);
  const Decoded again = Decode(written).value();
  Require(OnTheWire(Encode(again.header.view(), again.elements)) == OnTheWire(written),
          "a packet comes back");
  return true;
}

bool CheckStream(std::string_view bytes, size_t piece_bytes) {
  rpc::FrameAssembler assembler(HeapAllocator(), 1 << 20);
  std::vector<rpc::Frame> frames;
  for (size_t at = 0; at < bytes.size(); at += piece_bytes) {
    if (!assembler.Feed(bytes.substr(at, piece_bytes), frames).ok()) break;
  }
  std::string framed;
  bool is_sound = true;
  for (const rpc::Frame& frame : frames) {
    framed += OnTheWire(frame);
    is_sound &= CheckPacket(frame);
  }
  Require(bytes.starts_with(framed), "frames are the bytes that came");
  return is_sound && framed == bytes;
}

// Large enough to be a part of its own.
const Buffer kLarge = Buffer::Adopt(std::string(64 << 10, 'a'));

bool RunFrame(uint8_t choice, std::string_view bytes) {
  if (choice > 1) return CheckStream(bytes, choice - 1);
  rpc::Frame frame = rpc::PayloadOf(std::string(bytes));
  if (choice == 1) frame.push_back(kLarge);
  return CheckPacket(frame);
}

std::vector<Input> FrameSeeds() {
  const Nest list{.kind = Nest::Kind::kList,
                  .items = {Element(), Element(true), Element(int64_t{-3}), Element(0.5)}};
  const std::vector small = {
      Element(
          Nest{.keys = {"a", int64_t{2}},
               .items = {Element(list), Element(Blob{Blob::Kind::kText, Buffer::CopyOf("b")})}}),
      Element(Tensor(DType::kInt16, {1, 2}, Buffer::CopyOf("abcd"))),
      Element(Tensor(DType::kText, {2}, {"one", ""}))};
  const Element large(Tensor(DType::kUint8, {256, 256}, kLarge));
  const rpc::Frame frame = Encode("header", small);
  return {{0, rpc::Joined(frame)},
          {1, std::string(Encode("", {&large, 1})[0].view())},
          {8, OnTheWire(frame) + OnTheWire(Encode("", {}))}};
}

}  // namespace

const Target kFrames = {"frames", RunFrame, FrameSeeds};

}  // namespace headrace::fuzz
