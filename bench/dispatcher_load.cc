// Plays a cluster to a real dispatcher: PEERS workers and as many readers, each with a connection
// of its own. The readers are the ranks of one job, and claim SPLITS splits, EACH at a time, evenly
// over SECONDS. A worker is replaced every second.
//
// Prints "ready" when all have joined, and then the seconds that the claims took and their median
// and longest wait. It goes on until standard input closes.
#include <algorithm>
#include <cstdio>
#include <future>
#include <map>

#include "absl/strings/numbers.h"
#include "headrace/cli/lifetime.h"
#include "headrace/service/dispatcher_link.h"
#include "headrace/service/event_loop.h"

namespace headrace::service {
namespace {

class Load final : private EventLoop::Handler {
 public:
  Load(rpc::Dial dial, uint32_t peers, uint64_t splits, uint32_t each, double seconds)
      : dial_(std::move(dial)),
        peers_(peers),
        each_(each),
        granted_(splits),
        interval_(FromSeconds(seconds * peers * each / static_cast<double>(splits))) {
    loop_.Start(*this);
  }
  ~Load() override { loop_.Stop(Error(StatusCode::kCancelled, "done")); }

  Status Wait() { return done_.get_future().get(); }

 private:
  struct Peer {
    bool is_reader = false;
    TimePoint next_heartbeat;
    TimePoint next_claim = TimePoint::max();
    TimePoint claimed;
    uint64_t serial = 0;
  };

  void Add(bool is_reader) {
    const LinkId link = loop_.Dial(dial_);
    links_[link] = {.is_reader = is_reader, .next_heartbeat = loop_.Now()};
    const std::string host = absl::StrCat("node-", static_cast<uint64_t>(link), ".example");
    v1::Header hello;
    if (is_reader) {
      v1::Attach& attach = *hello.mutable_attach();
      attach.set_host_id(host);
      attach.set_rank(readers_++);
      attach.set_world_size(peers_);
      attach.set_group_key(std::string(16, 'k'));
      attach.mutable_consumer_info()->set_consumer(Entropy());
      attach.mutable_consumer_info()->set_splits(granted_.size());
    } else {
      hello.mutable_join()->set_id(Entropy() | 1);
      hello.mutable_join()->set_address(host + ":5000");
      hello.mutable_join()->set_host_id(host);
    }
    loop_.Send(link, std::move(hello));
  }

  void OnTick(TimePoint now) override {
    for (int i = 0; i < 20 && readers_ < peers_; ++i) {
      Add(/*is_reader=*/false);
      Add(/*is_reader=*/true);
    }
    if (now >= next_replacement_) {
      next_replacement_ += std::chrono::seconds(1);
      const auto oldest =
          std::ranges::find_if(links_, [](const auto& entry) { return !entry.second.is_reader; });
      loop_.Close(links_.extract(oldest).key(), Unavailable("preempted"));
      Add(/*is_reader=*/false);
    }
    for (auto& [link, peer] : links_) {
      ClaimIfDue(link, peer);
      if (now < peer.next_heartbeat) continue;
      peer.next_heartbeat = now + kDefaultWorkerTimeout / kHeartbeatsPerTimeout;
      v1::Header heartbeat;
      heartbeat.mutable_heartbeat();
      loop_.Send(link, std::move(heartbeat));
    }
  }

  void ClaimIfDue(LinkId link, Peer& peer) {
    if (loop_.Now() < peer.next_claim) return;
    peer.next_claim = TimePoint::max();
    peer.claimed = Clock::now();
    v1::Header header;
    header.mutable_claim()->set_serial(++peer.serial);
    header.mutable_claim()->add_asks()->set_need(each_);
    loop_.Send(link, std::move(header));
  }

  void OnPacket(LinkId link, Packet packet) override {
    if (packet.header.has_admitted() && ++admitted_ == peers_) Begin();
    if (!packet.header.has_grant()) return;
    Peer& peer = links_.at(link);
    const v1::Grant::Range& range = packet.header.grant().ranges(0);
    if (range.count() == 0) return;
    for (uint64_t split = range.first(); split < range.first() + range.count(); ++split) {
      if (granted_.at(split)) return Finish(DataError("split ", split, " was granted twice"));
      granted_[split] = true;
    }
    waits_.push_back(Seconds(Clock::now() - peer.claimed));
    const Duration phase = interval_ * (static_cast<uint64_t>(link) % (2 * peers_)) / (2 * peers_);
    peer.next_claim = start_ + phase + interval_ * peer.serial;
    ClaimIfDue(link, peer);
    if (waits_.size() * each_ < granted_.size()) return;
    std::ranges::sort(waits_);
    std::printf("%f %f %f\n", Seconds(loop_.Now() - start_), waits_[waits_.size() / 2],
                waits_.back());
    std::fflush(stdout);
    Finish({});
  }

  void Begin() {
    std::puts("ready");
    std::fflush(stdout);
    next_replacement_ = start_ = loop_.Now();
    for (auto& [link, peer] : links_) {
      if (peer.is_reader) peer.next_claim = start_;
    }
  }

  void OnClosed(LinkId, const Status& reason) override { Finish(reason); }

  void Finish(const Status& status) {
    if (!std::exchange(finished_, true)) done_.set_value(status);
  }

  rpc::Dial dial_;
  uint32_t peers_;
  uint32_t each_;
  std::vector<bool> granted_;
  Duration interval_;  // Between one reader's claims.
  std::map<LinkId, Peer> links_;
  uint32_t readers_ = 0;
  uint32_t admitted_ = 0;
  TimePoint start_;
  TimePoint next_replacement_ = TimePoint::max();
  std::vector<double> waits_;
  bool finished_ = false;
  std::promise<Status> done_;
  EventLoop loop_;
};

Status Run(std::span<char*> arguments) {
  uint32_t peers = 0;
  uint64_t splits = 0;
  uint32_t each = 0;
  double seconds = 0;
  if (arguments.size() != 6 || !absl::SimpleAtoi(arguments[2], &peers) || peers < 2 ||
      !absl::SimpleAtoi(arguments[3], &splits) || splits == 0 ||
      !absl::SimpleAtoi(arguments[4], &each) || each == 0 ||
      !absl::SimpleAtod(arguments[5], &seconds)) {
    return InvalidArgument("usage: dispatcher_load ADDRESS PEERS SPLITS EACH SECONDS");
  }
  cli::RaiseOpenFileLimit();
  HR_ASSIGN_OR_RETURN(const auto credentials, rpc::LoadCredentials());
  HR_ASSIGN_OR_RETURN(const Locator dispatcher, Locator::Parse(arguments[1]));
  HR_ASSIGN_OR_RETURN(const auto loop, rpc::TcpLoop::Make());
  Load load(DialDispatcher(*loop, dispatcher, credentials), peers, splits, each, seconds);
  HR_RETURN_IF_ERROR(load.Wait());
  while (std::getchar() != EOF) continue;
  return {};
}

}  // namespace
}  // namespace headrace::service

int main(int count, char** arguments) {
  const headrace::Status status = headrace::service::Run({arguments, static_cast<size_t>(count)});
  if (!status.ok()) std::fprintf(stderr, "%s\n", headrace::Message(status).c_str());
  return status.ok() ? 0 : 1;
}
