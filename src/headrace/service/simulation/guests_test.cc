// What a worker does for the readers of other ranks, and what it refuses them.
#include <gmock/gmock.h>

#include "headrace/service/simulation/cluster.h"
#include "headrace/tensor/codec.h"

namespace headrace::service {
namespace {

// One end of a link to the worker, which keeps what it receives.
struct RawReader final : rpc::StreamEvents {
  void OnFrame(rpc::Frame frame) override {
    const Decoded decoded = Decode(frame).value();
    v1::Header header;
    ASSERT_TRUE(header.ParseFromString(std::string(decoded.header.view())));
    if (header.has_job_state()) state = header.job_state().state();
    if (header.has_dismissal()) end = FromFault(header.dismissal());
  }
  void OnClosed(const Status& reason) override { end = reason; }

  void Send(const Packet& packet) const {
    stream->Send(Encode(packet.header.SerializeAsString(), packet.elements));
  }

  rpc::StreamPtr stream;
  std::optional<v1::JobState::State> state;
  Status end;
};

class Guests : public testing::Test {
 protected:
  Guests() { worker_.Start(std::nullopt); }

  std::shared_ptr<RawReader> Open(const std::string& key, bool is_peer) {
    const auto reader = std::make_shared<RawReader>();
    reader->stream =
        rpc::DialDirect(is_peer ? worker_.GuestAcceptor() : worker_.Acceptor())(reader);
    Packet packet;
    v1::Open& open = *packet.header.mutable_open();
    open.set_job_id("local");
    open.set_peer_key(key);
    open.set_is_peer(is_peer);
    open.set_timeout_ms(3000);
    reader->Send(packet);
    return reader;
  }

  static Packet Load() {
    JobSpec spec;
    *spec.job.mutable_pipeline() = ParsePipeline("source { length: 5 range { step: 1 } }");
    return spec.ToLoad();
  }

  void Run(Duration time = std::chrono::seconds(1)) {
    for (const TimePoint end = world_.now() + time; world_.now() < end;) world_.Step();
  }

  World world_{1};
  WorkerService worker_{{}, world_.Spawn()};
};

TEST_F(Guests, CannotLoadAJob) {
  const auto own = Open("job", /*is_peer=*/false);
  const auto peer = Open("job", /*is_peer=*/true);
  peer->Send(Load());
  Run();
  EXPECT_EQ(peer->end.code(), StatusCode::kPermissionDenied);
  EXPECT_EQ(peer->state, std::nullopt);
  EXPECT_EQ(own->state, v1::JobState::NEED_JOB);
}

TEST_F(Guests, AreServedOnlyTheSameJobAndOnlyWhileItsRankHasIt) {
  const auto peer = Open("job", /*is_peer=*/true);
  const auto other = Open("another job", /*is_peer=*/true);
  Run();
  EXPECT_EQ(peer->state, std::nullopt);
  const auto own = Open("job", /*is_peer=*/false);
  own->Send(Load());
  Run();
  EXPECT_EQ(peer->state, v1::JobState::READY);
  EXPECT_EQ(peer->end, Status());
  EXPECT_EQ(other->state, std::nullopt);
  own->stream->Close(Error(StatusCode::kCancelled, "closed"));
  Run();
  EXPECT_EQ(peer->end.code(), StatusCode::kAborted);
}

TEST_F(Guests, AreDismissedOnceTheyFallSilent) {
  const auto own = Open("job", /*is_peer=*/false);
  own->Send(Load());
  const auto peer = Open("job", /*is_peer=*/true);
  Run(std::chrono::seconds(7));
  EXPECT_THAT(Message(peer->end), testing::HasSubstr("silent"));
  EXPECT_EQ(own->end, Status());
}

}  // namespace
}  // namespace headrace::service
