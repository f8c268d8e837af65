#include "headrace/cli/command.h"

#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/time/time.h"
#include "headrace/cli/lifetime.h"
#include "headrace/cli/subcommands.h"
#include "headrace/cli/supervisor.h"

namespace headrace::cli {
namespace {

constexpr int kCountMax = 1024;
constexpr char kAccessGroup[] = "Access";

std::string NotEmpty(const std::string& text) { return text.empty() ? "it is empty" : ""; }

// The flags for encryption set its variables, which supervised processes then inherit.
void AddVariable(CLI::App& app, const char* name, const char* type, const char* variable,
                 const std::string& help) {
  const auto set = [variable](const std::string& value) { ::setenv(variable, value.c_str(), 1); };
  app.add_option_function<std::string>(name, set, help + " (default: " + variable + ")")
      ->type_name(type)
      ->check(NotEmpty)
      ->group(kAccessGroup);
}

void AddAccessFlags(CLI::App& app, std::string& token_file) {
  app.add_option("--token-file", token_file,
                 "The token that both ends must have (default: HEADRACE_TOKEN, else "
                 "~/.config/headrace/token, which is made if missing)")
      ->type_name("FILE")
      ->check(NotEmpty)
      ->group(kAccessGroup);
  AddVariable(app, "--encryption", "MODE", "HEADRACE_ENCRYPTION",
              "auto encrypts all but loopback, always that too, and off is for a trusted network");
  AddVariable(app, "--tls-cert", "FILE", "HEADRACE_TLS_CERT",
              "Use TLS, with this PEM certificate as this process's own");
  AddVariable(app, "--tls-key", "FILE", "HEADRACE_TLS_KEY", "The key of that certificate");
  AddVariable(app, "--tls-ca", "FILE", "HEADRACE_TLS_CA",
              "Use TLS, and trust the certificates that this authority has signed");
  AddVariable(app, "--tls-name", "NAME", "HEADRACE_TLS_NAME",
              "Expect this name in servers' certificates, in place of their host's");
}

void AddServerFlags(CLI::App& app, ServerFlags& flags) {
  app.add_option("--listen", flags.listen, "Where to listen; port 0 picks a free one")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_option("--http", flags.http,
                 "Serve a status page, /metrics, /healthz and /readyz here, without a token")
      ->type_name("HOST:PORT")
      ->check(NotEmpty);
  AddAccessFlags(app, flags.token_file);
  app.add_flag_callback(
         "--tls-mutual", [] { ::setenv("HEADRACE_TLS_MUTUAL", "1", 1); },
         "Demand a certificate from callers too (default: HEADRACE_TLS_MUTUAL=1)")
      ->group(kAccessGroup);
  app.add_option("--exit-with-parent", flags.exit_with_parent,
                 "Stop when this process, the parent, is gone")
      ->type_name("PID");
  app.add_flag("--quiet", flags.quiet, "Log only warnings");
  // These are for the processes that Headrace starts itself.
  app.add_option(kTokenDescriptorFlag, flags.token_descriptor)->group("");
  app.add_flag_callback("--no-print-address", [&flags] { flags.prints_address = false; })
      ->group("");
}

void AddDuration(CLI::App& app, const std::string& name, Duration& target, Duration shortest,
                 const std::string& help) {
  const auto parse = [name, &target, least = absl::FromChrono(shortest)](const std::string& text) {
    absl::Duration value;
    if (!absl::ParseDuration(text, &value) || value < least || value > absl::Hours(24)) {
      throw CLI::ValidationError(name, "'" + text + "' is not a duration from " +
                                           absl::FormatDuration(least) + " to 24h, such as 10s");
    }
    target = absl::ToChronoNanoseconds(value);
  };
  const std::string usual = absl::FormatDuration(absl::FromChrono(target));
  app.add_option_function<std::string>(name, parse, help + " (default: " + usual + ")")
      ->type_name("DURATION");
}

void AddSize(CLI::App& app, const std::string& name, size_t& target, const std::string& help) {
  app.add_option(name, target, help)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->type_name("SIZE");
}

void AddStateDir(CLI::App& app, std::string& target, const std::string& what) {
  app.add_option("--state-dir", target, "Keep a journal here, so that " + what + " a restart")
      ->type_name("DIR")
      ->check(NotEmpty);
}

void AddTrust(CLI::App& app, std::vector<std::string>& target, const std::string& who) {
  app.add_option("--trust", target, "Admit stock " + who + " no token, from this network")
      ->type_name("CIDR")
      ->delimiter(',')
      ->group(kAccessGroup);
}

// For a server that a batch job starts beside its trainers.
void AddBatchFlags(CLI::App& app, ServerFlags& flags, const std::string& idle_help) {
  CLI::Option* file =
      app.add_option("--address-file", flags.address_file,
                     "Write the address here, for those who are given file:FILE in its place")
          ->type_name("FILE")
          ->check(NotEmpty);
  app.add_option("--advertise", flags.advertise,
                 "The address for that file (default: as --listen, with the host name in place of "
                 "0.0.0.0)")
      ->type_name("HOST[:PORT]")
      ->needs(file);
  AddDuration(app, "--exit-when-idle", flags.exit_when_idle, Duration(),
              idle_help + "; 0 is never");
}

void AddAdminFlags(CLI::App& app, AdminFlags& flags) {
  app.add_option("ADDRESS", flags.address,
                 "The server's HOST:PORT, or file:FILE for an address file")
      ->type_name("")
      ->required();
  AddDuration(app, "--timeout", flags.timeout, std::chrono::milliseconds(1),
              "Wait at most this long");
  AddAccessFlags(app, flags.token_file);
}

void AddGraphServerFlags(CLI::App& app, GraphServerFlags& flags) {
  session::Options& options = flags.options;
  CLI::Option* cluster =
      app.add_option("--cluster", flags.cluster,
                     "This task's address, and those of the tasks that it talks to")
          ->type_name("JSON_OR_FILE");
  CLI::Option* job = app.add_option("--job", options.task.job, "This task's job")->type_name("JOB");
  cluster->needs(job);
  app.add_option("--task", options.task.index, "Its index in that job (default: 0)")
      ->check(CLI::Range(0U, kIndexMax).description(""));
  app.add_option("--replica", options.replica, "The replica in its name (default: 0)")
      ->check(CLI::Range(0U, kIndexMax).description(""));
  AddServerFlags(app, flags.server);
  app.get_option("--listen")
      ->description(
          std::string("Where to listen; port 0 picks a free one (default: as in --cluster, else ") +
          kGraphServerAddress + ")");
  AddTrust(app, flags.trust, "TensorFlow, which has");
  app.add_option("--data-root", flags.data_root,
                 "Let graphs save and restore checkpoints under this folder")
      ->type_name("DIR");
  app.add_option("--coordinator", flags.coordinator,
                 "Join this coordinator, and abort steps when a task fails")
      ->type_name("HOST:PORT");
  AddDuration(app, "--session-timeout", options.session_timeout, Duration(),
              "Close a session that is unused for this long; 0 is never");
  AddSize(app, "--tensor-limit", options.tensor_bytes_max,
          "For any tensor that a node makes (default: 16GiB)");
  app.add_option("--threads", options.threads, "Threads for kernels (default: one for each CPU)")
      ->check(CLI::Range(1, kCountMax));
  app.add_flag("--list-ops", flags.list_ops, "Print the ops that it can run, and exit");
}

void AddCoordinatorFlags(CLI::App& app, CoordinatorFlags& flags) {
  AddServerFlags(app, flags.server);
  CLI::Option* tasks =
      app.add_option("--tasks", flags.tasks, "The tasks of a run, such as worker=4,ps=1")
          ->type_name("JOB=COUNT")
          ->delimiter(',');
  app.add_option("--cluster", flags.cluster, "Or those of a cluster spec, whose jobs may be sparse")
      ->type_name("JSON_OR_FILE")
      ->excludes(tasks);
  app.add_option("--recoverable", flags.recoverable,
                 "Let this job's tasks die and rejoin without failing the run")
      ->type_name("JOB")
      ->delimiter(',');
  AddTrust(app, flags.trust, "JAX and TensorFlow, which have");
  AddStateDir(app, flags.state_dir, "a run outlives");
  AddBatchFlags(app, flags.server,
                "Once a task has joined, stop when none has been there for this long");
  AddDuration(app, "--heartbeat-timeout", flags.options.heartbeat_timeout, std::chrono::seconds(1),
              "Take a task for dead when it is silent for this long");
  AddDuration(app, "--stall-timeout", flags.options.stall_timeout, Duration(),
              "Fail the run when a task tells no new step for this long; 0 is never");
  AddSize(app, "--memory", flags.options.store_bytes_max, "For keys and values (default: 2GiB)");
}

void AddStockClientFlags(CLI::App& app, StockClientFlags& flags, const std::string& root_help) {
  AddTrust(app, flags.trust, "tf.data clients, which have");
  app.add_option("--data-root", flags.data_root, root_help)->type_name("DIR");
}

void AddDispatcherFlags(CLI::App& app, DispatcherFlags& flags) {
  AddServerFlags(app, flags.server);
  AddStateDir(app, flags.state_dir, "jobs with several consumers outlive");
  AddBatchFlags(
      app, flags.server,
      "Once a job has run, stop, with the workers, when there has been none for this long");
  app.add_option("--deployment-mode", flags.deployment_mode,
                 "Whether workers run on the trainers' hosts (colocated), on others (remote), or "
                 "both (hybrid)")
      ->type_name("MODE")
      ->capture_default_str();
  AddDuration(app, "--worker-timeout", flags.worker_timeout, std::chrono::milliseconds(200),
              "Count a worker or a trainer as lost when it is silent for this long");
  AddDuration(app, "--job-timeout", flags.job_timeout, std::chrono::seconds(1),
              "Forget a shared job's consumer when it has been gone for this long");
  AddStockClientFlags(app, flags.stock,
                      "Refuse a tf.data pipeline that names files outside this folder");
  app.add_option("--tasks-per-worker", flags.tasks_per_worker,
                 "How many calls a tf.data client makes to a worker at once (default: 4). With 1, "
                 "a worker's elements keep their order")
      ->check(CLI::Range(1, 64));
  app.add_option("--lanes", flags.lanes,
                 "Into how many shards a tf.data pipeline is divided (default: by the workers that "
                 "are there at its start)")
      ->check(CLI::Range(1, 4096));
}

void AddWorkerFlags(CLI::App& app, WorkerFlags& flags) {
  CLI::Option* dispatcher =
      app.add_option("--dispatcher", flags.dispatcher, "The dispatcher to join; it may start later")
          ->type_name("HOST:PORT");
  app.add_option_function<std::string>(
         "--address-file",
         [&flags](const std::string& path) {
           // "file:" and digits would be a host and a port.
           flags.dispatcher =
               (std::ranges::all_of(path, absl::ascii_isdigit) ? "file:./" : "file:") + path;
         },
         "Or the one that writes its address here, wherever it moves")
      ->type_name("FILE")
      ->check(NotEmpty)
      ->excludes(dispatcher);
  app.callback([&flags] {
    if (flags.dispatcher.empty()) throw CLI::RequiredError("--dispatcher or --address-file");
  });
  app.add_option(kSupervisorFlag, flags.supervisor_descriptor)->group("");
  AddServerFlags(app, flags.server);
  app.add_option("--advertise", flags.server.advertise,
                 "Where trainers reach this worker (default: as --listen, with the host name in "
                 "place of 0.0.0.0)")
      ->type_name("HOST[:PORT]");
  app.add_option("--processes", flags.processes,
                 "Run this many workers, and restart those that die. Python stages use one CPU in "
                 "each; fixed ports count upward")
      ->check(CLI::Range(1, kCountMax));
  app.add_option("--threads", flags.threads,
                 "Threads for native stages in each process (default: a share of the CPUs)")
      ->check(CLI::Range(1, kCountMax));
  app.add_option("--tag", flags.tags,
                 "Label the worker. COLOCATED keeps it for trainers on its own host, unless they "
                 "ask for any worker; PRIVATE does so in any case")
      ->type_name("TAG")
      ->delimiter(',');
  AddSize(app, "--memory", flags.memory_bytes,
          "For batches that wait for their rank, over all processes (default: 1GiB)");
  AddSize(app, "--cache", flags.cache_bytes,
          "For batches that jobs with share=True reuse, and as much for tf.data's cross-trainer "
          "caches, over all processes (default: 1GiB)");
  app.add_option("--cache-dir", flags.cache_dir,
                 "Keep remote data in this folder, and also indexes and unpacked files (default: "
                 "only the last two, in HEADRACE_CACHE_DIR or ~/.cache/headrace)")
      ->type_name("DIR")
      ->check(NotEmpty);
  AddSize(app, "--cache-size", flags.cache_dir_bytes,
          "The most data to keep in that folder (default: half of the disk's free space)");
  AddDuration(app, "--drain-timeout", flags.drain_timeout, Duration(),
              "On SIGTERM, serve for at most this long while other workers take over");
  AddStockClientFlags(app, flags.stock, "Let tf.data pipelines read the files under this folder");
}

}  // namespace

const char* Version() { return HEADRACE_VERSION; }

int PrintError(const Status& reason, int exit_status) {
  std::fprintf(stderr, "headrace: %s\n", Message(reason).c_str());
  return exit_status;
}

int RunCommand(const std::vector<std::string>& arguments, const Runtime& runtime) {
  CLI::App app(
      "Headrace feeds training jobs from a pool of CPU workers, coordinates them and runs their "
      "graphs.",
      "headrace");
  app.set_version_flag("--version", "headrace " HEADRACE_VERSION);
  app.require_subcommand(0, 1);
  DispatcherFlags dispatcher_flags;
  CLI::App* dispatcher = app.add_subcommand("dispatcher", "Introduce trainers to workers");
  AddDispatcherFlags(*dispatcher, dispatcher_flags);
  WorkerFlags worker_flags;
  CLI::App* worker = app.add_subcommand("worker", "Run trainers' pipelines");
  AddWorkerFlags(*worker, worker_flags);
  CoordinatorFlags coordinator_flags;
  CLI::App* coordinator = app.add_subcommand("coordinator", "Coordinate a job's processes");
  AddCoordinatorFlags(*coordinator, coordinator_flags);
  GraphServerFlags graph_server_flags;
  CLI::App* graph_server = app.add_subcommand("server", "Run graphs, as one task of a cluster");
  AddGraphServerFlags(*graph_server, graph_server_flags);
  AdminFlags status_flags{.timeout = std::chrono::seconds(10)};
  CLI::App* status =
      app.add_subcommand("status", "Show what a server is doing, and why trainers wait");
  status->add_flag("--watch", status_flags.watch, "Show it again every second, until Ctrl-C");
  status->add_flag("--json", status_flags.json, "Print a line of JSON in place of the tables");
  AddAdminFlags(*status, status_flags);
  AdminFlags stop_flags{.timeout = std::chrono::seconds(60)};
  CLI::App* stop =
      app.add_subcommand("stop", "End a server with status 0. A dispatcher ends its workers too");
  AddAdminFlags(*stop, stop_flags);
  // The Python package handles `check` and `index` itself. They are declared here for --help.
  CLI::App* check =
      app.add_subcommand("check", "Scan data files, and report what is wrong in them");
  CLI::App* index = app.add_subcommand("index", "Write an index beside each file of records");
  for (CLI::App* command : {check, index}) command->prefix_command()->set_help_flag();
  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitRefused;
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return kExitRefused;
  }

  const StatusOr<int> exit_status = [&]() -> StatusOr<int> {
    if (check->parsed() || index->parsed()) {
      const std::string& name = app.get_subcommands()[0]->get_name();
      return InvalidArgument(name, " needs the Python package: run `python -m headrace ", name,
                             "`");
    }
    if (status->parsed()) return ShowStatus(status_flags);
    if (stop->parsed()) return StopServer(stop_flags);
    if (dispatcher->parsed()) return ServeDispatcher(dispatcher_flags);
    if (coordinator->parsed()) return ServeCoordinator(coordinator_flags);
    if (graph_server->parsed()) return ServeGraphs(graph_server_flags);
    return ServeWorker(worker_flags, arguments, runtime);
  }();
  return exit_status.ok() ? *exit_status : PrintError(exit_status.status(), kExitRefused);
}

}  // namespace headrace::cli
