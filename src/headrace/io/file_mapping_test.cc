#include "headrace/io/file_mapping.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <signal.h>

#include <filesystem>
#include <fstream>

#include "headrace/base/random.h"
#include "headrace/io/regular_file.h"

namespace headrace {
namespace {

class Mappings : public testing::Test {
 protected:
  static constexpr size_t kSize = (1 << 18) + 100;

  Mappings() { Write(); }
  ~Mappings() override { std::filesystem::remove(path); }
  void Write() const { std::ofstream(path) << std::string(kSize, 'x'); }
  Buffer MapWithoutGuard() const { return RegularFile::Open(path)->Map().value(); }
  void FaultWithoutGuard() const {
    const Buffer memory = MapWithoutGuard();
    std::filesystem::resize_file(path, 0);
    std::cerr << memory.view().back();
  }

  const std::string path = absl::StrCat(testing::TempDir(), "mapped-", Entropy());
};

// As Python's faulthandler: it reports, puts back the handler that it found, and raises again.
void InstallReporter() {
  static struct sigaction found;
  struct sigaction reporter{};
  reporter.sa_handler = [](int number) {
    std::cerr << "reported;";
    ::sigaction(number, &found, nullptr);
    (void)::raise(number);
  };
  reporter.sa_flags = SA_NODEFER;
  ::sigaction(SIGBUS, &reporter, &found);
}

TEST_F(Mappings, ACutAnywhereGivesZerosAndAnError) {
  for (const size_t size : {size_t{0}, size_t{5000}, kSize - 100, kSize - 50, kSize - 1}) {
    Write();
    const auto mapping = FileMapping::Open({path, kSize}).value();
    EXPECT_EQ(mapping->view(), std::string(kSize, 'x'));
    EXPECT_TRUE(mapping->Check().ok());
    std::filesystem::resize_file(path, size);
    EXPECT_EQ(std::ranges::count(mapping->view(), 'x'), size);
    EXPECT_EQ(mapping->Check().code(), StatusCode::kDataLoss);
    EXPECT_THAT(Message(mapping->Check()), testing::HasSubstr(path + ": it was cut short"));
  }
}

TEST_F(Mappings, ACutIsNoticedThoughNoReadFaultedAndTheFileEndsInZeros) {
  for (const size_t zeros : {10, 1 << 17}) {
    Write();
    std::filesystem::resize_file(path, kSize + zeros);
    const auto mapping = FileMapping::Open({path}).value();
    std::filesystem::resize_file(path, kSize - 1);
    EXPECT_FALSE(mapping->Check().ok());
  }
}

TEST_F(Mappings, EmptyAndDeletedFilesAreReadAndAnotherSizeIsAnError) {
  EXPECT_THAT(Message(FileMapping::Open({path, 3}).status()), testing::HasSubstr("but had 3"));
  const auto mapping = FileMapping::Open({path}).value();
  std::filesystem::remove(path);
  std::ofstream(path).close();
  EXPECT_EQ(mapping->view().back(), 'x');
  EXPECT_TRUE(mapping->Check().ok());
  EXPECT_TRUE(FileMapping::Open({path, 0}).value()->Check().ok());
}

TEST_F(Mappings, APartOfAnotherLibrarysMappingCanBeGuarded) {
  const Buffer memory = MapWithoutGuard();
  const std::string_view part = memory.view().substr(70'000, 100'000);
  const auto guard = MappingGuard::Create(path, part).value();
  std::filesystem::resize_file(path, 80'000);
  EXPECT_EQ(std::ranges::count(part, 'x'), 10'000);
  EXPECT_FALSE(guard->Check().ok());
}

TEST_F(Mappings, ALaterHandlerGetsOnlyTheSignalsThatAreNotOurs) {
  const auto run = [&] {
    (void)::signal(SIGBUS, SIG_DFL);
    const auto mapping = FileMapping::Open({path}).value();
    InstallReporter();
    MappingGuard::Arm();
    std::filesystem::resize_file(path, 0);
    if (!mapping->Check().ok()) std::cerr << "survived;";
    Write();
    FaultWithoutGuard();
  };
  EXPECT_EXIT(run(), testing::KilledBySignal(SIGBUS), "survived;reported;$");
}

TEST_F(Mappings, AReadSurvivesAHandlerThatIsInstalledDuringIt) {
  const auto run = [&] {
    const auto mapping = FileMapping::Open({path}).value();
    InstallReporter();
    std::filesystem::resize_file(path, 5000);
    if (std::ranges::count(mapping->view(), 'x') == 5000 && !mapping->Check().ok()) ::_exit(0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "^reported;$");
}

TEST_F(Mappings, AHandlerThatOnlyReturnsDoesNotMakeAFaultEndless) {
  const auto run = [&] {
    (void)::signal(SIGBUS, SIG_DFL);
    MappingGuard::Arm();
    (void)::signal(SIGBUS, [](int) { std::cerr << "ignored;"; });
    MappingGuard::Arm();
    FaultWithoutGuard();
  };
  EXPECT_EXIT(run(), testing::KilledBySignal(SIGBUS), "ignored;$");
}

TEST_F(Mappings, MoreFilesThanLinuxCanMapAreRead) {
  constexpr size_t kFiles = 100'000;
  for (int round = 0; round < 2; ++round) {  // The second gets the room that the first gave back.
    const KeptMappings kept(kFiles);
    for (size_t i = 0; i < (round == 0 ? kFiles : 1); ++i) {
      ASSERT_EQ(kept.Get(i, {path}).value()->view().back(), 'x');
    }
    EXPECT_EQ(kept.Get(0, {path}).value(), kept.Get(0, {path}).value());
  }
}

}  // namespace
}  // namespace headrace
