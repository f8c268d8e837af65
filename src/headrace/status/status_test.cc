#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "headrace/status/report.h"

namespace headrace::status {
namespace {

using std::chrono::seconds;
using testing::HasSubstr;
using testing::Not;

TEST(IdleClock, StartsOnlyAfterTheFirstJob) {
  IdleClock clock;
  v1::ServerStatus status;
  const TimePoint start;
  EXPECT_EQ(clock.Observe(status, start + seconds(100)), std::nullopt);
  status.mutable_pool()->set_jobs_started(1);
  status.mutable_pool()->add_jobs();
  EXPECT_EQ(clock.Observe(status, start + seconds(101)), std::nullopt);
  EXPECT_EQ(clock.Observe(status, start + seconds(200)), std::nullopt);
  status.mutable_pool()->clear_jobs();
  EXPECT_EQ(clock.Observe(status, start + seconds(203)), seconds(3));
}

TEST(IdleClock, CountsAJobThatCameAndWentBetweenTwoLooks) {
  IdleClock clock;
  v1::ServerStatus status;
  const TimePoint start;
  for (int job = 1; job <= 2; ++job) {
    status.mutable_pool()->set_jobs_started(job);
    EXPECT_EQ(clock.Observe(status, start + seconds(10 * job)), seconds(0));
    EXPECT_EQ(clock.Observe(status, start + seconds(10 * job + 9)), seconds(9));
  }
  status.mutable_pool()->set_tf_data_jobs(1);
  EXPECT_EQ(clock.Observe(status, start + seconds(100)), std::nullopt);
}

TEST(Tables, OfManyRanksShowThoseThatWait) {
  v1::ServerStatus status;
  v1::JobStatus& job = *status.mutable_pool()->add_jobs();
  for (uint32_t rank = 0; rank < 1000; ++rank) job.add_ranks()->set_rank(rank);
  job.mutable_ranks(777)->set_wait_share(0.5);
  const std::string text = ToTables(status);
  EXPECT_THAT(text, testing::ContainsRegex("\n  777 .* 50% "));
  EXPECT_THAT(text, HasSubstr("and 968 more"));
}

TEST(Tables, ShowRepeatsOnlyWhereThereAreAny) {
  v1::ServerStatus status;
  v1::PoolStatus& pool = *status.mutable_pool();
  v1::JobStatus& ours = *pool.add_jobs();
  v1::JobStatus& stock = *pool.add_tf_data();
  stock.set_name("stock");
  EXPECT_THAT(ToTables(status), Not(HasSubstr("at most")));
  ours.set_repeated(3);
  stock.set_repeated(20);
  pool.set_repeated(40);
  EXPECT_THAT(ToTables(status), HasSubstr("repeated samples: at most 3\n"));
  EXPECT_THAT(ToTables(status), testing::ContainsRegex("'stock' +at most 20\n"));
  EXPECT_THAT(ToTables(status), HasSubstr("repeated so far: at most 40\n"));
}

TEST(Tables, KeepUsersTextFromSteeringTheTerminal) {
  v1::ServerStatus status;
  status.mutable_pool()->add_jobs()->set_name("a\x1b[2J\nb\xC2\x9B!é");
  EXPECT_THAT(ToTables(status), HasSubstr(R"(job 'a\x1b[2J\x0ab\x9b!é')"));
}

TEST(Json, CarriesTextThatWasNotUtf8) {
  v1::ServerStatus status;
  v1::RunStatus::Barrier& barrier = *status.mutable_run()->add_barriers();
  barrier.set_name("a\xFF");
  barrier.add_missing("é");
  barrier.add_missing("b\xFE");
  MendText(status);
  EXPECT_THAT(ToJson(status), HasSubstr(R"("name":"a\\xff")"));
  EXPECT_THAT(ToJson(status), HasSubstr(R"("missing":["é","b\\xfe"])"));
  EXPECT_THAT(ToJson(status), Not(HasSubstr("\n")));
}

}  // namespace
}  // namespace headrace::status
