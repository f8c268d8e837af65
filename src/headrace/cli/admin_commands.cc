#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "headrace/cli/lifetime.h"
#include "headrace/cli/subcommands.h"
#include "headrace/rpc/retry.h"
#include "headrace/status/admin.h"
#include "headrace/status/report.h"

namespace headrace::cli {
namespace {

constexpr Duration kWatchInterval = std::chrono::seconds(1);
constexpr char kClearScreen[] = "\x1b[H\x1b[2J";

// False, with errno, if it fails.
bool Print(const std::string& text) {
  return std::fputs(text.c_str(), stdout) >= 0 && std::fflush(stdout) == 0;
}

Wait WaitOf(const AdminFlags& flags) {
  return {.timeout = flags.timeout, .go_on = [] { return !Lifetime::IsEnding(); }};
}

bool IsTemporary(const Status& status) {
  return rpc::IsPreemption(status) || absl::IsDeadlineExceeded(status);
}

}  // namespace

StatusOr<int> ShowStatus(const AdminFlags& flags) {
  const Lifetime lifetime(0);
  HR_ASSIGN_OR_RETURN(const Locator server, Locator::Parse(flags.address));
  HR_ASSIGN_OR_RETURN(const auto credentials, rpc::LoadCredentials(flags.token_file));
  const bool redraws = flags.watch && !flags.json && ::isatty(STDOUT_FILENO) == 1;
  while (true) {
    const TimePoint next = Clock::now() + kWatchInterval;
    const auto answer = status::Ask(server, credentials, WaitOf(flags));
    if (!answer.ok() && !(flags.watch && IsTemporary(answer.status()))) {
      return PrintError(answer.status());
    }
    if (flags.watch && Lifetime::IsEnding()) return 0;
    if (redraws) Print(kClearScreen);
    if (!answer.ok()) {
      PrintError(answer.status());
    } else if (!Print(flags.json ? status::ToJson(*answer) + "\n" : status::ToTables(*answer))) {
      return errno == EPIPE ? 0 : PrintError(SystemError(errno, "cannot print"));
    }
    if (!flags.watch) return 0;
    while (Clock::now() < next) {
      if (!lifetime.Continue()) return 0;
    }
    if (!redraws && !flags.json && answer.ok()) Print("\n");
  }
}

StatusOr<int> StopServer(const AdminFlags& flags) {
  const Lifetime lifetime(0);
  HR_ASSIGN_OR_RETURN(const Locator server, Locator::Parse(flags.address));
  HR_ASSIGN_OR_RETURN(const auto credentials, rpc::LoadCredentials(flags.token_file));
  const auto stopped = status::Stop(server, credentials, WaitOf(flags));
  if (!stopped.ok()) return PrintError(stopped.status());
  Print(absl::StrCat("stopped the ", stopped->kind(), " at ", server.ToString(), "\n"));
  return 0;
}

}  // namespace headrace::cli
