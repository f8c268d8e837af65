#pragma once

#include <atomic>
#include <thread>

#include "headrace/coordination/agent/agent.h"
#include "headrace/session/server.h"

namespace headrace::cli {

// Keeps a graph server in a coordinator's run, and in each later one. It aborts the server's steps
// when a task fails, and ends the process if the coordinator will not have it.
class Membership {
 public:
  // Borrows `server`.
  Membership(session::Server& server, TaskName task, coordination::Client client);
  ~Membership() { Leave().IgnoreError(); }

  // Gives the coordinator's refusal, if there was one.
  Status Leave();

 private:
  void Run();
  // Returns why the run has ended.
  Status Watch(coordination::Agent& agent);

  session::Server& server_;
  const TaskName task_;
  const coordination::Client client_;
  std::atomic<bool> is_leaving_ = false;
  const Wait wait_{.go_on = [this] { return !is_leaving_; }};
  Status refusal_;  // The thread's.
  std::thread thread_;
};

}  // namespace headrace::cli
