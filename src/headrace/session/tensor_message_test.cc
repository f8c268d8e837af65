#include "headrace/session/tensor_message.h"

#include <gtest/gtest.h>

#include "headrace/base/random.h"
#include "headrace/session/wire.h"

namespace headrace::session {
namespace {

Tensor RandomBytes(Random& random, uint64_t size) {
  Buffer bytes = *HeapAllocator().Allocate(size);
  for (uint64_t i = 0; i < size; ++i) bytes.data()[i] = static_cast<char>(random.Next());
  return {DType::kUint8, {static_cast<int64_t>(size)}, bytes};
}

rpc::Payload CutAnywhere(Random& random, std::string_view bytes) {
  rpc::Payload payload;
  while (!bytes.empty()) {
    const size_t size =
        std::min<size_t>(random.Below(random.Below(2) == 0 ? 4 : 20'000), bytes.size());
    payload.push_back(Buffer::CopyOf(bytes.substr(0, size)));
    bytes.remove_prefix(size);
  }
  return payload;
}

TEST(TensorMessage, ComesBackWholeHoweverItIsCut) {
  Random random(1);
  for (int input = 0; input < 200; ++input) {
    std::vector<NamedValue> sent;
    for (uint64_t i = random.Below(5); i > 0; --i) {
      sent.push_back(
          {absl::StrCat("x", i), RandomBytes(random, random.Below(i % 2 == 0 ? 3 : 30'000))});
    }
    tf::RunStepRequest request;
    request.set_session("handle");
    request.add_fetches("y");
    const std::string bytes = rpc::Joined(Pack(request, kStepFeeds, sent).value());
    tf::RunStepRequest copy;
    const auto received =
        Unpack(CutAnywhere(random, bytes), copy, kStepFeeds, HeapAllocator()).value();
    EXPECT_EQ(copy.SerializeAsString(), request.SerializeAsString());
    ASSERT_EQ(received.size(), sent.size());
    for (size_t i = 0; i < sent.size(); ++i) {
      EXPECT_EQ(received[i].name, sent[i].name);
      EXPECT_EQ(received[i].value.value().tensor().data().view(),
                sent[i].value.tensor().data().view());
    }
  }
}

TEST(TensorMessage, ALargeTensorIsNotCopied) {
  Random random(2);
  const std::vector<NamedValue> sent = {{"x", RandomBytes(random, 1 << 16)}};
  tf::RunStepRequest request;
  const auto received =
      Unpack(Pack(request, kStepFeeds, sent).value(), request, kStepFeeds, HeapAllocator());
  EXPECT_EQ(received.value().at(0).value.value().tensor().data().data(),
            sent[0].value.tensor().data().data());
}

TEST(TensorMessage, DamageGivesAnErrorOrATensorThatFitsItsShape) {
  Random random(3);
  const std::vector<NamedValue> sent = {{"x", RandomBytes(random, 9)},
                                        {"y", RandomBytes(random, 1)}};
  tf::RunStepRequest request;
  const std::string whole = rpc::Joined(Pack(request, kStepFeeds, sent).value());
  int refused = 0;
  for (int input = 0; input < 5000; ++input) {
    std::string bytes =
        whole.substr(0, whole.size() - random.Below(2) * random.Below(whole.size()));
    bytes[random.Below(bytes.size())] = static_cast<char>(random.Next());
    const auto received = Unpack(CutAnywhere(random, bytes), request, kStepFeeds, HeapAllocator());
    refused += !received.ok();
    for (const ReceivedValue& item : received.value_or(std::vector<ReceivedValue>())) {
      if (!item.value.ok() || !item.value->is_tensor() || item.value->type() != ops::Type::kUint8)
        continue;
      int64_t count = 1;
      for (const int64_t size : item.value->tensor().shape()) count *= size;
      EXPECT_EQ(item.value->tensor().data().size(), count);
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace headrace::session
