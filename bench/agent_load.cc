// Runs TASKS real agents in one process, each with a connection of its own, on two threads in all.
// Prints a line after each phase, and waits for a line of input before the next: the seconds that
// joining took; those of BARRIERS barriers; and, after HOLD seconds, how many agents are alive.
#include <cstdio>
#include <span>

#include "absl/strings/numbers.h"
#include "headrace/base/ticker.h"
#include "headrace/cli/lifetime.h"
#include "headrace/coordination/agent/agent.h"
#include "headrace/rpc/credentials.h"

namespace headrace::coordination {
namespace {

using Links = std::vector<std::shared_ptr<CoordinatorLink>>;

Status Await(const Links& links, const std::vector<CoordinatorLink::RequestPtr>& pending) {
  for (size_t i = 0; i < links.size(); ++i) {
    HR_RETURN_IF_ERROR(ToStatus(links[i]->Await(pending[i], TimePoint::max())->failure()));
  }
  return {};
}

Status CallOnAll(const Links& links, const v1::Request& request) {
  std::vector<CoordinatorLink::RequestPtr> pending;
  for (const auto& link : links) pending.push_back(link->Start(request, std::chrono::minutes(1)));
  return Await(links, pending);
}

void Tell(double figure) {
  std::printf("%f\n", figure);
  std::fflush(stdout);
  std::getchar();
}

Status Run(std::span<char*> arguments) {
  uint32_t tasks = 0;
  uint32_t barriers = 0;
  uint32_t hold = 0;
  if (arguments.size() != 5 || !absl::SimpleAtoi(arguments[2], &tasks) ||
      !absl::SimpleAtoi(arguments[3], &barriers) || !absl::SimpleAtoi(arguments[4], &hold)) {
    return InvalidArgument("usage: agent_load ADDRESS TASKS BARRIERS HOLD");
  }
  cli::RaiseOpenFileLimit();
  HR_ASSIGN_OR_RETURN(const Address address, Address::Parse(arguments[1]));
  HR_ASSIGN_OR_RETURN(const auto credentials, rpc::LoadCredentials());
  HR_ASSIGN_OR_RETURN(const Client client, TcpClient(address, credentials));

  TimePoint start = Clock::now();
  Links links;
  std::vector<CoordinatorLink::RequestPtr> joins;
  for (uint32_t index = 0; index < tasks; ++index) {
    CoordinatorLink::Options options{
        client.name, {}, std::chrono::minutes(1), std::chrono::minutes(1)};
    *options.join.mutable_task() = ToTask({"worker", index});
    options.join.mutable_devices()->add_items("/device:GPU:0");
    joins.push_back(
        links.emplace_back(std::make_shared<CoordinatorLink>(options, Environment::Real()))
            ->join_request());
  }
  const auto tick = [&] {
    for (const auto& link : links) link->Tick(client.dial);
  };
  const Ticker ticker("ticks", kTick, tick, Environment::Real());
  HR_RETURN_IF_ERROR(Await(links, joins));
  v1::Request request;
  request.mutable_wait_for_all();
  HR_RETURN_IF_ERROR(CallOnAll(links, request));
  Tell(Seconds(Clock::now() - start));

  start = Clock::now();
  request.mutable_barrier()->set_name("step");
  for (; barriers > 0; --barriers) HR_RETURN_IF_ERROR(CallOnAll(links, request));
  Tell(Seconds(Clock::now() - start));

  std::this_thread::sleep_for(std::chrono::seconds(hold));
  const auto is_well = [](const auto& link) { return link->AwaitFailure(TimePoint()).ok(); };
  Tell(static_cast<double>(std::ranges::count_if(links, is_well)));
  return {};
}

}  // namespace
}  // namespace headrace::coordination

int main(int count, char** arguments) {
  const headrace::Status status =
      headrace::coordination::Run({arguments, static_cast<size_t>(count)});
  if (!status.ok()) std::fprintf(stderr, "%s\n", headrace::Message(status).c_str());
  return status.ok() ? 0 : 1;
}
