#include "headrace/status/http/routes.h"

#include <arpa/inet.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "headrace/status/http/assets.h"
#include "headrace/status/report.h"

namespace headrace::status {
namespace {

// A report takes the server's locks, so it is reused for 20 times as long as it took, within these
// bounds.
constexpr Duration kKeepMin = std::chrono::milliseconds(250);
constexpr Duration kKeepMax = std::chrono::seconds(2);
constexpr int kKeepPerCost = 20;

const char* ContentTypeOf(std::string_view name) {
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/html; charset=utf-8";
}

}  // namespace

HttpAnswer Routes::Answer(const HttpRequest& request, bool lacks_certificate) {
  if (request.method != "GET" && request.method != "HEAD")
    return {"405 Method Not Allowed", "this port is read-only; use GET\n"};
  const std::string& path = request.path;
  if (path == "/healthz") return {"200 OK", "ok\n"};
  if (path == "/readyz") {
    const std::string& reason = RecentSnapshot().status.not_ready();
    return reason.empty() ? HttpAnswer{"200 OK", "ok\n"}
                          : HttpAnswer{"503 Service Unavailable", reason + "\n"};
  }
  if (lacks_certificate)
    return {"403 Forbidden", "present a client certificate; only /healthz and /readyz need none\n"};
  if (!IsAllowedHost(request.host))
    return {"403 Forbidden",
            "this port is on loopback; ask for it as localhost or by its IP address\n"};
  if (path == "/status.json")
    return {"200 OK", Rendered(&Snapshot::json, ToJson), "application/json"};
  if (path == "/metrics")
    return {"200 OK", Rendered(&Snapshot::metrics, ToMetrics),
            "text/plain; version=0.0.4; charset=utf-8"};
  if (path.starts_with('/')) {
    const std::string name = path == "/" ? "index.html" : path.substr(1);
    if (const auto asset = FindAsset(name))
      return {"200 OK", std::string(*asset), ContentTypeOf(name)};
  }
  return {"404 Not Found", "the paths are /, /healthz, /readyz, /metrics and /status.json\n"};
}

bool Routes::IsAllowedHost(const std::string& host) const {
  if (!loopback_name_ || host.empty() || host.starts_with('[')) return true;
  const std::string name = host.substr(0, host.find(':'));
  in_addr ignored{};
  return ::inet_pton(AF_INET, name.c_str(), &ignored) == 1 ||
         absl::EqualsIgnoreCase(name, "localhost") || absl::EqualsIgnoreCase(name, *loopback_name_);
}

Routes::Snapshot& Routes::RecentSnapshot() {
  if (const TimePoint start = Clock::now(); start >= snapshot_.expires) {
    snapshot_ = {.status = report_()};
    const TimePoint end = Clock::now();
    snapshot_.expires = end + std::clamp(kKeepPerCost * (end - start), kKeepMin, kKeepMax);
  }
  return snapshot_;
}

const std::string& Routes::Rendered(std::string Snapshot::* text,
                                    std::string (*render)(const v1::ServerStatus&)) {
  Snapshot& snapshot = RecentSnapshot();
  if ((snapshot.*text).empty()) snapshot.*text = render(snapshot.status);
  return snapshot.*text;
}

}  // namespace headrace::status
