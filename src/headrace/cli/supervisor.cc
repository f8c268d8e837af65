#include "headrace/cli/supervisor.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <optional>

#include "headrace/base/awake_clock.h"
#include "headrace/base/log.h"
#include "headrace/cli/server_flags.h"
#include "headrace/rpc/retry.h"
#include "headrace/service/worker/fork_server.h"

namespace headrace::cli {
namespace {

// How long children get to exit, on top of the drain timeout.
constexpr Duration kStopGrace = std::chrono::milliseconds(700);
// How long to wait after SIGKILL. A child that is stuck in the kernel, as in a read of a dead disk,
// is then left behind.
constexpr Duration kKillTime = std::chrono::milliseconds(500);
// A child that has lived this long is restarted without the delay that earlier deaths built up.
constexpr Duration kHealthyAge = std::chrono::seconds(10);
// A child that has been suspended for this long while the supervisor ran is replaced. By then its
// readers have moved to other workers, if there are any.
constexpr Duration kFrozenTimeMax = std::chrono::seconds(20);
constexpr Duration kGapMax = std::chrono::milliseconds(500);

class Child {
 public:
  // Borrows `token`.
  Child(std::vector<std::string> command, const rpc::Token& token)
      : command_(std::move(command)), token_(&token) {}

  // Starts the child if it is due, and notices its death. An error stops the supervisor.
  Status Poll(TimePoint now) {
    if (pid_ == 0) return backoff_.Due(now) ? Spawn(now) : Status();
    const std::string name = absl::StrCat("worker process ", pid_);
    const std::optional<int> status = Reap();
    if (!status) {
      if (IsFrozen(now)) Signal(SIGKILL);
      return {};
    }
    StopReason reason = StopReason::kRefused;
    const bool has_reason = ::read(pipe_.get(), &reason, sizeof reason) > 0;
    if (has_reason && reason == StopReason::kRefused) {
      return Error(StatusCode::kFailedPrecondition, name, " cannot run");
    }
    is_finished_ = has_reason && reason == StopReason::kFinished;
    // A signal to the whole group also ends a child that has not got its handler yet.
    if (is_finished_ || Lifetime::IsEnding()) return {};
    const std::string how = WIFSIGNALED(*status)
                                ? absl::StrCat("was killed (", ::strsignal(WTERMSIG(*status)), ")")
                                : absl::StrCat("exited with status ", WEXITSTATUS(*status));
    Log(LogLevel::kWarning, absl::StrCat(name, " ", how, "; starting another"));
    if (now - started_ > kHealthyAge) backoff_.Succeeded();
    backoff_.Failed(now);
    return {};
  }

  bool is_finished() const { return is_finished_; }

  void Signal(int signal) const {
    if (pid_ != 0) ::kill(pid_, signal);
  }

  bool IsGone() { return pid_ == 0 || Reap().has_value(); }

 private:
  // The child inherits the two descriptors, which are closed here before the next is started.
  Status Spawn(TimePoint now) {
    HR_ASSIGN_OR_RETURN(const FileDescriptor token, TokenDescriptor(*token_));
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_NONBLOCK) != 0) return SystemError(errno, "cannot make a pipe");
    pipe_ = FileDescriptor(ends[0]);
    const FileDescriptor far_end(ends[1]);
    ::fcntl(pipe_.get(), F_SETFD, FD_CLOEXEC);
    std::vector<std::string> command = command_;
    command.push_back(absl::StrCat(kTokenDescriptorFlag, "=", token.get()));
    command.push_back(absl::StrCat(kSupervisorFlag, "=", far_end.get()));
    const std::vector<char*> arguments = service::ExecPointers(command);
    started_ = running_at_ = now;
    const int error =
        ::posix_spawn(&pid_, arguments[0], nullptr, nullptr, arguments.data(), environ);
    if (error == 0) return {};
    pid_ = 0;
    return SystemError(error, "cannot start " + command_[0]);
  }

  bool IsFrozen(TimePoint now) {
    siginfo_t change{};
    ::waitid(P_PID, pid_, &change, WSTOPPED | WNOHANG | WNOWAIT);
    if (change.si_pid == 0) running_at_ = now;
    return now - running_at_ > kFrozenTimeMax;
  }

  std::optional<int> Reap() {
    int status = 0;
    if (::waitpid(pid_, &status, WNOHANG) == 0) return std::nullopt;
    pid_ = 0;
    return status;
  }

  std::vector<std::string> command_;
  const rpc::Token* token_;
  FileDescriptor pipe_;
  pid_t pid_ = 0;
  bool is_finished_ = false;
  TimePoint started_;
  TimePoint running_at_;
  rpc::Backoff backoff_{Entropy()};
};

}  // namespace

SupervisorPipe::SupervisorPipe(int descriptor) : pipe_(descriptor) {
  if (pipe_.valid()) ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
}

void SupervisorPipe::Report(StopReason reason) const {
  if (!pipe_.valid()) return;
  [[maybe_unused]] const ssize_t written = ::write(pipe_.get(), &reason, sizeof reason);
}

int Supervise(const std::vector<std::vector<std::string>>& commands, const rpc::Token& token,
              Duration drain_timeout, const Lifetime& lifetime) {
  std::signal(SIGCHLD, SIG_DFL);  // If it was inherited as ignored, statuses would be lost.
  std::vector<Child> children;
  children.reserve(commands.size());
  for (const auto& command : commands) children.emplace_back(command, token);
  Status status;
  AwakeClock clock(Clock::now(), kGapMax);
  do {
    for (Child& child : children) status.Update(child.Poll(clock.Advance(Clock::now())));
  } while (status.ok() && std::ranges::none_of(children, &Child::is_finished) &&
           lifetime.Continue());
  if (!status.ok()) Log(LogLevel::kWarning, Message(status) + "; stopping");

  for (const Child& child : children) child.Signal(SIGTERM);
  const auto are_gone = [&] { return std::ranges::all_of(children, &Child::IsGone); };
  WaitAtMost(drain_timeout + kStopGrace, [&] { return are_gone() || Lifetime::IsUrgent(); });
  for (const Child& child : children) child.Signal(SIGKILL);
  WaitAtMost(kKillTime, are_gone);
  return status.ok() ? 0 : kExitRefused;
}

}  // namespace headrace::cli
