#pragma once

#include <optional>
#include <string>

#include "headrace/base/clock.h"
#include "headrace/status/http/message.h"
#include "headrace/status/report.h"

namespace headrace::status {

// What is at each path, and who may see it. Not thread-safe.
class Routes {
 public:
  // With `loopback_name`, requests must be for that name, for localhost or for an IP address. This
  // stops DNS rebinding, in which a web site points its name at loopback to read us in a browser.
  Routes(Reporter report, std::optional<std::string> loopback_name)
      : report_(std::move(report)), loopback_name_(std::move(loopback_name)) {}

  // A caller that `lacks_certificate` gets only the probes.
  HttpAnswer Answer(const HttpRequest& request, bool lacks_certificate);

 private:
  struct Snapshot {
    v1::ServerStatus status;
    std::string json;  // These two are empty until they are asked for.
    std::string metrics;
    TimePoint expires;
  };

  bool IsAllowedHost(const std::string& host) const;
  Snapshot& RecentSnapshot();
  const std::string& Rendered(std::string Snapshot::* text,
                              std::string (*render)(const v1::ServerStatus&));

  const Reporter report_;
  const std::optional<std::string> loopback_name_;
  Snapshot snapshot_;
};

// In Prometheus's text format. However large the cluster, the series are a few thousand at most:
// only the first jobs, and their first ranks and stages, get their own. All text must be UTF-8.
std::string ToMetrics(const v1::ServerStatus& status);

}  // namespace headrace::status
