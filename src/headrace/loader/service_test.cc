// Loaders, workers and a dispatcher on real threads and sockets, for ThreadSanitizer to watch.
#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>

#include "headrace/loader/loader.h"
#include "headrace/service/servers.h"

namespace headrace {
namespace {

constexpr char kToken[] = "token";
const Wait kBatchWait{std::chrono::minutes(1)};

using Batches = std::vector<std::string>;

// The bytes of the next batches. Each epoch's end counts as an empty one.
Batches Take(Loader& loader, size_t count) {
  Batches batches;
  while (batches.size() < count) {
    const std::optional<Loader::Batch> batch = loader.Next(kBatchWait).value();
    std::string& bytes = batches.emplace_back();
    if (!batch) continue;
    bytes = (batch->Find() ? batch->Find()->data() : batch->value.As<Blob>()->data).view();
  }
  return batches;
}

// The parameter is HEADRACE_TRANSPORT.
class LoaderService : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    ::setenv("HEADRACE_TRANSPORT", GetParam(), 1);
    std::ofstream(folder + "/token") << kToken;
    RestartDispatcher();
    for (auto& worker : workers) Restart(worker);
  }
  void TearDown() override {
    workers = {};
    dispatcher = nullptr;
    std::filesystem::remove_all(folder);
  }

  void RestartDispatcher() {
    dispatcher = nullptr;
    dispatcher = service::StartDispatcher(
                     {.listen = {"127.0.0.1", 0}, .credentials = kToken, .state_dir = folder})
                     .value();
    ASSERT_EQ(WriteAddressFile(address_file(), dispatcher->address()), Status());
  }
  void Restart(std::unique_ptr<service::Server>& worker) const {
    worker = service::StartWorker({.listen = {"127.0.0.1", 0},
                                   .dispatcher = Locator::OfFile(address_file()).value(),
                                   .credentials = kToken,
                                   .threads = 2})
                 .value();
  }

  // Two ranks read on threads of their own, while each server in turn is replaced.
  void ExpectUndisturbedBatches(const Dataset& dataset) {
    constexpr size_t kSteps = 20;
    std::vector<std::array<std::unique_ptr<Loader>, 2>> ranks;
    for (uint32_t rank = 0; rank < 2; ++rank) {
      Loader::Options options{.rank = rank, .world_size = 2, .memory_bytes = 1 << 18, .threads = 2};
      auto alone = Loader::Open(dataset, options).value();
      options.service = "file:" + address_file();
      options.token_file = folder + "/token";
      ranks.push_back({std::move(alone), Loader::Open(dataset, options).value()});
    }
    const std::array<std::function<void()>, 4> faults = {[] {}, [&] { Restart(workers[0]); },
                                                         [&] { RestartDispatcher(); },
                                                         [&] { Restart(workers[1]); }};
    for (const auto& fault : faults) {
      std::vector<std::future<bool>> threads;
      threads.reserve(ranks.size());
      for (const auto& loaders : ranks) {
        threads.push_back(std::async(std::launch::async, [&loaders] {
          return Take(*loaders[1], kSteps) == Take(*loaders[0], kSteps);
        }));
      }
      fault();
      for (auto& is_equal : threads) EXPECT_TRUE(is_equal.get());
    }
  }

  std::string address_file() const { return folder + "/address"; }

  std::string folder = testing::TempDir() + "/service-XXXXXX";
  std::unique_ptr<service::Server> dispatcher;
  std::array<std::unique_ptr<service::Server>, 2> workers;
};

TEST_P(LoaderService, AnIndexedJobOutlivesEachServer) {
  constexpr int64_t kRows = 50;
  constexpr int64_t kRowBytes = 32 << 10;  // A batch is a part of its own.
  std::string rows;
  for (int64_t row = 0; row < kRows; ++row) rows.append(kRowBytes, static_cast<char>(row));
  const Tensor array(DType::kUint8, {kRows, kRowBytes}, Buffer::CopyOf(rows));
  ExpectUndisturbedBatches(Dataset::FromArrays(Element(array)).Shuffle().Batch(3));
}

TEST_P(LoaderService, ALaneJobOutlivesEachServer) {
  std::vector<std::string> paths;
  for (int number = 0; number < 4; ++number) {
    std::ofstream file(paths.emplace_back(absl::StrCat(folder, "/", number, ".txt")));
    for (int line = 0; line < 15; ++line) file << number << ':' << line << '\n';
  }
  v1::Format format;
  format.mutable_text_lines();
  ExpectUndisturbedBatches(Dataset::Files(paths, format).Shuffle(8));
}

INSTANTIATE_TEST_SUITE_P(Transports, LoaderService, testing::Values("auto", "tcp"));

}  // namespace
}  // namespace headrace
