#include "headrace/cluster/launch.h"

#include <google/protobuf/struct.pb.h>

#include <cstdlib>

#include "absl/strings/str_split.h"

namespace headrace {
namespace {

using Found = StatusOr<std::optional<Launch>>;
using google::protobuf::Struct;
using google::protobuf::Value;

constexpr char kWorkerJob[] = "worker";

StatusOr<uint32_t> Number(const Variables& variables, const std::string& name) {
  const std::string text = variables(name).value_or("");
  if (const std::optional<uint32_t> number = ParseIndex(text)) return *number;
  return InvalidArgument(name, " must be a number, not '", text, "'");
}

// The first of `names` that is set, or else the last.
std::string FirstSet(const Variables& variables, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (variables(name)) return name;
  }
  return std::data(names)[names.size() - 1];
}

StatusOr<ClusterSpec> Workers(const ClusterSpec::Entries& tasks) {
  ClusterSpec spec;
  HR_RETURN_IF_ERROR(spec.AddJob(kWorkerJob, tasks));
  return spec;
}

std::string HostAndPort(const std::string& host, const std::string& port) {
  const bool is_bare_ipv6 = host.find(':') != std::string::npos && !host.starts_with('[');
  return is_bare_ipv6 ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

Found Ranked(const Variables& variables, const std::string& rank, const std::string& size) {
  if (!variables(rank) || !variables(size)) return std::nullopt;
  Launch launch{.evidence = size + "=" + *variables(size)};
  HR_ASSIGN_OR_RETURN(launch.rank, Number(variables, rank));
  HR_ASSIGN_OR_RETURN(launch.world_size, Number(variables, size));
  if (launch.rank >= *launch.world_size) {
    return InvalidArgument(rank, "=", launch.rank, " is not below ", launch.evidence);
  }
  launch.task = {kWorkerJob, launch.rank};
  // Such launchers tell at most where rank 0 is.
  launch.cluster = [variables](uint16_t port) {
    const std::optional<std::string> host = variables("MASTER_ADDR");
    if (!host) return Workers({});
    return Workers(
        {{"0", HostAndPort(*host, variables("MASTER_PORT").value_or(absl::StrCat(port)))}});
  };
  return launch;
}

// SLURM_NTASKS may be the whole job's, as in the shell that salloc starts.
std::string SlurmSizeName(const Variables& variables) {
  return FirstSet(variables, {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"});
}

StatusOr<ClusterSpec> SlurmCluster(const Variables& variables, uint16_t port) {
  const std::string hosts_name =
      FirstSet(variables, {"SLURM_STEP_NODELIST", "SLURM_NODELIST", "SLURM_JOB_NODELIST"});
  const std::string counts_name =
      FirstSet(variables, {"SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"});
  const auto hosts = ExpandHostList(variables(hosts_name).value_or(""));
  if (!hosts.ok()) return WithContext(hosts.status(), hosts_name);
  const auto counts = ExpandCounts(variables(counts_name).value_or(""));
  if (!counts.ok()) return WithContext(counts.status(), counts_name);
  // srun chooses "cyclic" by itself for one task on each host.
  const std::string order = variables("SLURM_DISTRIBUTION").value_or("block");
  const bool is_cyclic = order.starts_with("cyclic");
  if (!is_cyclic && !order.starts_with("block")) {
    return InvalidArgument("SLURM_DISTRIBUTION is ", order, ", and must be block or cyclic");
  }
  const std::string size_name = SlurmSizeName(variables);
  HR_ASSIGN_OR_RETURN(const uint32_t size, Number(variables, size_name));
  uint64_t total = 0;
  for (uint32_t count : *counts) total += count;
  if (counts->size() != hosts->size() || total != size || total > kTasksMax) {
    return InvalidArgument(counts_name, " has ", total, " tasks on ", counts->size(),
                           " hosts, but ", size_name, " is ", size, " and ", hosts_name, " has ",
                           hosts->size());
  }
  struct Slot {
    size_t host;
    uint32_t local;
  };
  std::vector<Slot> slots;
  for (size_t host = 0; host < hosts->size(); ++host) {
    for (uint32_t local = 0; local < (*counts)[host]; ++local) slots.push_back({host, local});
  }
  if (is_cyclic) std::ranges::stable_sort(slots, {}, &Slot::local);
  ClusterSpec::Entries tasks;
  for (const auto& [host, local] : slots) {
    tasks.emplace_back(absl::StrCat(tasks.size()), absl::StrCat((*hosts)[host], ":", port + local));
  }
  return Workers(tasks);
}

Found Slurm(const Variables& variables) {
  HR_ASSIGN_OR_RETURN(auto launch, Ranked(variables, "SLURM_PROCID", SlurmSizeName(variables)));
  if (!launch) return launch;
  launch->cluster = std::bind_front(SlurmCluster, variables);
  // A batch script is told that it is task 0 of the job's, though nothing has started the others.
  if (variables("ENVIRONMENT") == "BATCH" && !variables("SLURM_STEP_ID") &&
      launch->world_size != 1U) {
    launch->evidence += " in a batch script, outside srun";
    launch->world_size.reset();
  }
  return launch;
}

// `srun --mpi=pmi2` sets these too, and then Slurm's own variables tell more.
Found Pmi(const Variables& variables) {
  const bool is_sruns = variables("PMI_RANK") == variables("SLURM_PROCID") &&
                        variables("PMI_SIZE") == variables("SLURM_STEP_NUM_TASKS");
  if (is_sruns && !variables("MASTER_ADDR")) return std::nullopt;
  return Ranked(variables, "PMI_RANK", "PMI_SIZE");
}

// Kubernetes tells a pod its index, and names its host JOB-INDEX. The rest is up to the manifest.
Found Kubernetes(const Variables& variables) {
  constexpr char kIndex[] = "JOB_COMPLETION_INDEX";
  if (!variables(kIndex)) return std::nullopt;
  const std::string size = FirstSet(variables, {"WORLD_SIZE", "JOB_COMPLETIONS"});
  HR_ASSIGN_OR_RETURN(std::optional<Launch> launch, Ranked(variables, kIndex, size));
  if (!launch) {
    HR_ASSIGN_OR_RETURN(const uint32_t index, Number(variables, kIndex));
    launch = {absl::StrCat(kIndex, "=", index, " without ", size), {kWorkerJob, index}, index};
  }
  launch->cluster = [variables, index = launch->rank,
                     count = launch->world_size](uint16_t port) -> StatusOr<ClusterSpec> {
    if (!count || *count > kTasksMax) {
      return InvalidArgument("set JOB_COMPLETIONS to the indexed job's number of pods");
    }
    const std::string host = variables("HOSTNAME").value_or("");
    if (!host.ends_with(absl::StrCat("-", index))) {
      return InvalidArgument("HOSTNAME is '", host, "', which does not end in -", index);
    }
    const std::string job = host.substr(0, host.rfind('-'));
    const std::string subdomain = variables("JOB_SUBDOMAIN").value_or(job);
    ClusterSpec::Entries tasks;
    for (uint32_t i = 0; i < *count; ++i) {
      tasks.emplace_back(absl::StrCat(i), absl::StrCat(job, "-", i, ".", subdomain, ":", port));
    }
    return Workers(tasks);
  };
  return launch;
}

const Value& Field(const Struct& object, const char* name) {
  const auto found = object.fields().find(name);
  return found == object.fields().end() ? Value::default_instance() : found->second;
}

// The chief, if there is one, and then the workers are the ranks. Any other task is alone.
void RankAmongTrainers(const ClusterSpec& spec, Launch& launch) {
  launch.world_size = 1;
  const std::string& own = launch.task.job;
  if (own != "chief" && own != "master" && own != kWorkerJob) return;
  uint32_t size = 0;
  bool is_whole = true;
  for (const char* name : {"chief", "master", kWorkerJob}) {
    if (name == own) launch.rank = size + launch.task.index;
    const auto job = spec.jobs().find(name);
    if (job == spec.jobs().end() || job->second.empty()) continue;
    size += job->second.size();
    is_whole &= job->second.rbegin()->first + 1 == job->second.size();
  }
  launch.world_size = is_whole ? std::optional(size) : std::nullopt;
}

Found ParseTfConfig(const std::string& json) {
  Struct config;
  HR_RETURN_IF_ERROR(ParseJsonObject(json, config));
  const Struct& jobs = Field(config, "cluster").struct_value();
  if (jobs.fields().empty()) return std::nullopt;
  HR_ASSIGN_OR_RETURN(ClusterSpec spec, ClusterSpec::FromStruct(jobs));
  const Struct& task = Field(config, "task").struct_value();
  const Value& given = Field(task, "index");
  const std::optional<uint32_t> index = ParseIndex(
      given.has_string_value()
          ? given.string_value()
          : absl::StrCat(static_cast<int64_t>(std::clamp(given.number_value(), -1.0, 1e10))));
  Launch launch{.task = {Field(task, "type").string_value(), index.value_or(0)}};
  if (!index || !CheckJobName(launch.task.job).ok()) {
    return InvalidArgument(R"(its task must be like {"type": "worker", "index": 0})");
  }
  // An evaluator stands beside the cluster.
  if (launch.task.job != "evaluator") HR_RETURN_IF_ERROR(spec.AddressOf(launch.task).status());
  RankAmongTrainers(spec, launch);
  launch.evidence = launch.world_size
                        ? absl::StrCat("TF_CONFIG with ", *launch.world_size, " trainers")
                        : "TF_CONFIG with only some of the workers";
  launch.cluster = [spec](uint16_t) { return spec; };
  return launch;
}

Found TfConfig(const Variables& variables) {
  const std::string json = variables("TF_CONFIG").value_or("");
  Found found = json.empty() ? Found(std::nullopt) : ParseTfConfig(json);
  if (!found.ok()) return InvalidArgument("TF_CONFIG: ", found.status().message());
  return found;
}

// Fails if the variables show several tasks that `launch` does not account for. Lightning's
// launcher, for one, sets WORLD_SIZE and LOCAL_RANK but no RANK.
Status CheckIsWhole(const Variables& variables, const std::optional<Launch>& launch) {
  const auto above = [&](const char* name, uint32_t bound) {
    return ParseIndex(variables(name).value_or("")).value_or(0) > bound;
  };
  const auto unranked = [&](const char* name) {
    return InvalidArgument(name, "=", *variables(name),
                           " shows several tasks, but RANK and WORLD_SIZE do not tell which one "
                           "this is; set both, or give the rank as an argument");
  };
  if (variables("RANK") && variables("WORLD_SIZE")) return {};
  if (!launch) {
    for (const char* size : {"WORLD_SIZE", "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
                             "JOB_COMPLETIONS"}) {
      if (above(size, 1)) return unranked(size);
    }
    for (const char* rank : {"RANK", "LOCAL_RANK", "PMIX_RANK"}) {
      if (above(rank, 0)) return unranked(rank);
    }
    if (variables("TPU_WORKER_HOSTNAMES").value_or("").find(',') == std::string::npos) return {};
    return InvalidArgument(
        "TPU_WORKER_HOSTNAMES shows several hosts, but not this one's rank; call "
        "jax.distributed.initialize() first, or give the rank as an argument");
  }
  // An inner launcher has started several processes in this task.
  if (above("WORLD_SIZE", launch->world_size.value_or(UINT32_MAX))) return unranked("WORLD_SIZE");
  const bool is_pod = variables("JOB_COMPLETION_INDEX").has_value();
  return is_pod && above("LOCAL_RANK", 0) ? unranked("LOCAL_RANK") : Status();
}

using Names = std::vector<std::string>;

constexpr size_t kHostLengthMax = 255;

Status Malformed(const std::string& text) {
  return InvalidArgument("'", text.substr(0, kHostLengthMax), "' is malformed, or lists more than ",
                         kTasksMax);
}

// The numbers between a pair of brackets, as wide as each range's first.
std::optional<Names> ExpandRanges(const std::string& text) {
  Names numbers;
  for (const std::string& range : Names(absl::StrSplit(text, ','))) {
    const Names ends = absl::StrSplit(range, '-');
    const std::optional<uint32_t> first = ParseIndex(ends[0]);
    const std::optional<uint32_t> last = ParseIndex(ends.back());
    if (ends.size() > 2 || !first || !last || *last < *first || ends[0].size() > kHostLengthMax ||
        numbers.size() + (*last - *first) >= kTasksMax) {
      return std::nullopt;
    }
    for (uint32_t number = *first; number <= *last; ++number) {
      const std::string digits = absl::StrCat(number);
      numbers.push_back(std::string(std::max(ends[0].size(), digits.size()) - digits.size(), '0') +
                        digits);
    }
  }
  return numbers;
}

}  // namespace

std::optional<std::string> ProcessVariable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value ? std::optional<std::string>(value) : std::nullopt;
}

Found FindLaunch(const Variables& variables) {
  const auto ranked = [](const char* rank, const char* size) {
    return [=](const Variables& given) { return Ranked(given, rank, size); };
  };
  const std::initializer_list<std::function<Found(const Variables&)>> launchers = {
      ranked("RANK", "WORLD_SIZE"),
      TfConfig,
      ranked("HOROVOD_RANK", "HOROVOD_SIZE"),
      ranked("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
      Pmi,
      Slurm,
      Kubernetes};
  std::optional<Launch> launch;
  for (const auto& launcher : launchers) {
    HR_ASSIGN_OR_RETURN(launch, launcher(variables));
    if (launch) break;
  }
  HR_RETURN_IF_ERROR(CheckIsWhole(variables, launch));
  return launch;
}

StatusOr<Names> ExpandHostList(const std::string& text) {
  Names hosts;
  Names begun = {""};
  for (size_t at = 0; at <= text.size(); ++at) {
    const size_t mark = std::min(text.size(), text.find_first_of("[],", at));
    Names endings = {""};
    const std::string literal = text.substr(at, mark - at);
    at = mark;
    if (text[mark] == '[') {
      at = text.find(']', mark);
      if (at == std::string::npos) return Malformed(text);
      endings = ExpandRanges(text.substr(mark + 1, at - mark - 1)).value_or(Names());
    }
    if (endings.empty() || text[mark] == ']' || begun[0].size() + literal.size() > kHostLengthMax ||
        hosts.size() + begun.size() * endings.size() > kTasksMax) {
      return Malformed(text);
    }
    for (const std::string& start : std::exchange(begun, {})) {
      for (const std::string& ending : endings)
        begun.push_back(absl::StrCat(start, literal, ending));
    }
    if (text[mark] == '[') continue;
    if (begun[0].empty()) return Malformed(text);
    std::ranges::move(std::exchange(begun, {""}), std::back_inserter(hosts));
  }
  return hosts;
}

StatusOr<std::vector<uint32_t>> ExpandCounts(const std::string& text) {
  std::vector<uint32_t> counts;
  for (const std::string& item : Names(absl::StrSplit(text, ','))) {
    const size_t mark = item.ends_with(')') ? item.find("(x") : std::string::npos;
    const std::optional<uint32_t> count = ParseIndex(item.substr(0, mark));
    const std::optional<uint32_t> times =
        mark == std::string::npos ? 1 : ParseIndex(item.substr(mark + 2, item.size() - mark - 3));
    if (!count || !times || counts.size() + *times > kTasksMax) return Malformed(text);
    counts.insert(counts.end(), *times, *count);
  }
  return counts;
}

}  // namespace headrace
