#include "headrace/journal/journal.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "headrace/journal/committer.h"

namespace headrace {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class JournalTest : public testing::Test {
 protected:
  ~JournalTest() override { std::filesystem::remove_all(folder); }

  StatusOr<std::unique_ptr<Journal>> Open(int version = 1) {
    return OpenJournal(folder, "keeper", version);
  }

  std::string folder = absl::StrCat(testing::TempDir(), "journal-", Entropy());
  std::string path = folder + "/keeper.journal";
};

TEST_F(JournalTest, KeepsRecordsInOrderAcrossOpenings) {
  ASSERT_TRUE(Open().value()->Append({"a", ""}).ok());
  ASSERT_TRUE(Open().value()->Append({std::string("\0b", 2)}).ok());
  EXPECT_THAT(Open().value()->Read().value(), ElementsAre("a", "", std::string("\0b", 2)));
  ASSERT_TRUE(Open().value()->Replace({"c"}).ok());
  EXPECT_THAT(Open().value()->Read().value(), ElementsAre("c"));
}

TEST_F(JournalTest, HasOneOwnerAndTheVersionOfItsLastSnapshot) {
  auto first = Open().value();
  EXPECT_THAT(Message(Open().status()), HasSubstr("another keeper is using " + folder));
  first = nullptr;
  ASSERT_TRUE(Open(2).ok());
  ASSERT_TRUE(Open(1).ok());
  ASSERT_EQ(Open(2).value()->Replace({}), Status());
  EXPECT_THAT(Message(Open(1).status()), HasSubstr("has format version 2"));
}

TEST_F(JournalTest, IsForItsOwnerAlone) {
  namespace fs = std::filesystem;
  const auto journal = Open().value();
  ASSERT_TRUE(journal->Append({"a"}).ok());
  for (const std::string& file : {path, path + "-journal"}) {
    EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  }
}

class EncryptedJournalTest : public JournalTest {
 protected:
  StatusOr<std::unique_ptr<Journal>> OpenWith(const std::string& token) {
    return OpenEncryptedJournal(folder, "keeper", 2, token, [](Records records) {
      records.emplace_back("upgraded");
      return records;
    });
  }

  bool AnyFileHas(const std::string& text) const {
    return std::ranges::any_of(std::filesystem::directory_iterator(folder), [&](const auto& entry) {
      std::ifstream file(entry.path());
      return std::string(std::istreambuf_iterator<char>(file), {}).find(text) != std::string::npos;
    });
  }
};

TEST_F(EncryptedJournalTest, ShowsNothingOfItsRecords) {
  ASSERT_EQ(OpenWith("token").value()->Append({"a password", ""}), Status());
  EXPECT_THAT(OpenWith("token").value()->Read().value(), ElementsAre("a password", ""));
  ASSERT_EQ(OpenWith("token").value()->Replace({"another password"}), Status());
  EXPECT_THAT(OpenWith("token").value()->Read().value(), ElementsAre("another password"));
  EXPECT_FALSE(AnyFileHas("password"));
  EXPECT_FALSE(AnyFileHas("token"));
  EXPECT_THAT(Message(Open(1).status()), HasSubstr("has format version 2"));
}

TEST_F(EncryptedJournalTest, LeavesNothingOfAJournalInTheClear) {
  // The first is left only in free pages and in the rollback file.
  ASSERT_EQ(Open().value()->Append(Records(1000, "a deleted password")), Status());
  ASSERT_EQ(Open().value()->Replace({"a password"}), Status());
  ASSERT_TRUE(AnyFileHas("password"));
  std::ofstream(path + ".tmp") << "left by a crash";
  for (int opening = 0; opening < 2; ++opening) {
    EXPECT_THAT(OpenWith("token").value()->Read().value(), ElementsAre("a password", "upgraded"));
    EXPECT_FALSE(AnyFileHas("password"));
  }
}

TEST_F(EncryptedJournalTest, KeepsEachTokensRecordsForIt) {
  for (const std::string token : {"first", "second"}) {
    const auto journal = OpenWith(token).value();
    EXPECT_THAT(journal->Read().value(), testing::IsEmpty());
    ASSERT_EQ(journal->Append({token}), Status());
    EXPECT_THAT(Message(OpenWith("third").status()), HasSubstr("another keeper is using"));
  }
  for (const std::string token : {"first", "second", "first"}) {
    EXPECT_THAT(OpenWith(token).value()->Read().value(), ElementsAre(token));
  }
}

TEST_F(EncryptedJournalTest, RefusesARecordThatWasChanged) {
  ASSERT_EQ(OpenWith("token").value()->Append({"record"}), Status());
  const Records intact = Open(2).value()->Read().value();
  for (const size_t place : {size_t{0}, intact[1].size() / 2, intact[1].size() - 1}) {
    Records records = intact;
    records[1][place] ^= 1;
    ASSERT_EQ(Open(2).value()->Replace(records), Status());
    EXPECT_THAT(Message(OpenWith("token").value()->Read().status()),
                HasSubstr("is damaged: record 2"));
  }
}

TEST_F(JournalTest, AnyDamageIsAnErrorOrHarmless) {
  Records records;
  for (int i = 0; i < 100; ++i) records.push_back(std::string(80, 'a') + std::to_string(i));
  ASSERT_TRUE(Open().value()->Append(records).ok());
  std::ifstream file(path);
  const std::string intact(std::istreambuf_iterator<char>(file), {});
  Random random(1);
  int errors = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::string damaged = intact;
    if (trial % 10 == 0) {
      damaged.resize(100 + random.Below(intact.size() - 200));
    } else {
      damaged[random.Below(damaged.size())] ^= static_cast<char>(1 + random.Below(255));
    }
    std::ofstream(path) << damaged;
    const auto journal = Open();
    const StatusOr<Records> read = journal.ok() ? (*journal)->Read() : journal.status();
    errors += read.ok() ? 0 : 1;
    if (read.ok()) {
      ASSERT_EQ(*read, records) << "trial " << trial;
    } else {
      ASSERT_THAT(Message(read.status()), HasSubstr(path));
    }
  }
  EXPECT_GT(errors, 100);
}

// Lets a test decide when the committer's thread runs.
struct ByHand final : Environment {
  std::shared_ptr<void> Drive(const std::function<bool()>& given) override {
    step = given;
    return std::make_shared<int>();
  }
  std::function<bool()> step;
};

struct Recorder final : Journal {
  explicit Recorder(std::vector<Records>& log) : writes(log) {}
  std::string Name() const override { return "recorder"; }
  StatusOr<Records> Read() override { return Records(); }
  Status Append(const Records& records) override {
    writes.push_back(records);
    return records[0] == "!" ? Unavailable("full") : Status();
  }
  Status Replace(const Records& records) override { return Append(records); }
  std::vector<Records>& writes;
};

TEST(Committer, AppendsToTheSnapshotThatRecoveryWrote) {
  ByHand hand;
  std::vector<Records> writes;
  Committer committer(std::make_unique<Recorder>(writes), {[] { return Records{"all"}; }, 4}, hand);
  EXPECT_EQ(committer.Recover([](const Records&) { return Status(); }), Status());
  committer.Commit({"a"}, [](const Status&) {});
  hand.step();
  EXPECT_THAT(writes, ElementsAre(Records{"all"}, Records{"a"}));
}

TEST(Committer, GroupsCompactsAndStopsAtAFailure) {
  ByHand hand;
  std::vector<Records> writes;
  std::vector<bool> done;
  Committer committer(std::make_unique<Recorder>(writes), {[] { return Records{"all"}; }, 4}, hand);
  const auto commit = [&](const Records& records) {
    for (const std::string& record : records) {
      committer.Commit({record}, [&](const Status& status) { done.push_back(status.ok()); });
    }
    const size_t before = done.size();
    hand.step();
    EXPECT_EQ(done.size(), before + records.size());
  };
  commit({"a"});
  commit({"b", "c", "d"});
  commit({"e", "f", "g"});
  commit({"!"});
  commit({"h"});
  EXPECT_THAT(writes, ElementsAre(Records{"all"}, Records{"b", "c", "d"}, Records{"all", "g"},
                                  Records{"!"}));
  EXPECT_THAT(done, ElementsAre(true, true, true, true, true, true, true, false, false));
}

}  // namespace
}  // namespace headrace
