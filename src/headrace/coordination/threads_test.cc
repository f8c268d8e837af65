// Agents and a coordinator on real threads, sockets and a journal, for ThreadSanitizer to watch.
#include <gtest/gtest.h>

#include <filesystem>
#include <future>
#include <set>

#include "headrace/coordination/agent/agent.h"
#include "headrace/coordination/coordinator/service.h"

namespace headrace::coordination {
namespace {

constexpr uint32_t kTasks = 3;
constexpr int kRounds = 30;
constexpr char kToken[] = "token";
const Wait kMinute{std::chrono::minutes(1)};

class Server {
 public:
  Server(const std::string& folder, const Address& listen)
      : service_({.tasks = TaskList::FromCounts({absl::StrCat("worker=", kTasks)}).value()}) {
    Durability durability{.journal = OpenJournal(folder, "coordinator", kJournalVersion).value(),
                          .on_failure = [](const Status& status) { ADD_FAILURE() << status; },
                          .compact_bytes = 1000};
    EXPECT_EQ(service_.Start(std::move(durability)), Status());
    const rpc::TcpLoop::Service offer{.credentials = kToken, .method = kMethod};
    address_ = loop_->Listen(listen, offer, service_.Acceptor(), {}).value();
  }
  ~Server() { service_.Stop(); }

  const Address& address() const { return address_; }

 private:
  Service service_;
  std::unique_ptr<rpc::TcpLoop> loop_ = rpc::TcpLoop::Make().value();
  Address address_;
};

// The sums that one thread is given as it adds to a counter, with a barrier after each.
std::vector<int64_t> Count(Agent& agent, const std::string& barrier) {
  std::vector<int64_t> sums;
  for (int round = 0; round < kRounds; ++round) {
    sums.push_back(agent.Add("count", 1, kMinute).value());
    EXPECT_EQ(agent.Progress(round), Status());
    EXPECT_EQ(agent.Barrier(barrier, {}, kMinute), Status());
  }
  return sums;
}

TEST(CoordinationThreads, CountExactlyAcrossARestart) {
  std::string folder = testing::TempDir() + "/coordination-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  const std::string address_file = folder + "/address";
  std::optional<Server> server;
  const auto start = [&] {
    server.emplace(folder, Address{"127.0.0.1", 0});
    EXPECT_EQ(WriteAddressFile(address_file, server->address()), Status());
  };
  start();
  std::vector<std::unique_ptr<Agent>> agents;
  std::vector<std::future<std::vector<int64_t>>> threads;
  for (uint32_t task = 0; task < kTasks; ++task) {
    const Agent::Options options{.task = TaskName{"worker", task}, .wait_for_all = false};
    Client client = TcpClient(Locator::OfFile(address_file).value(), kToken).value();
    Agent& agent = *agents.emplace_back(Agent::Join(options, std::move(client), kMinute).value());
    for (const char* barrier : {"one", "other"}) {
      threads.push_back(std::async(std::launch::async, Count, std::ref(agent), barrier));
    }
    // The threads so far are at work or at their barriers, which the last task has yet to reach.
    if (task == kTasks - 2) start();
  }

  std::set<int64_t> sums;
  for (auto& thread : threads) {
    for (const int64_t sum : thread.get()) sums.insert(sum);
  }
  EXPECT_EQ(sums.size(), threads.size() * kRounds);
  start();
  EXPECT_EQ(agents[0]->Get("count", kMinute).value(), std::to_string(sums.size()));
  agents.clear();
  server.reset();
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace headrace::coordination
