// A server's status: the forms in which it is shown, and whether it shows work.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "headrace/base/clock.h"
#include "headrace/proto/status.pb.h"

namespace headrace::status {

// Says how a server is doing now. It may be called from any thread, and waits only briefly.
using Reporter = std::function<v1::ServerStatus()>;

// For a terminal: control characters in users' text are escaped, and a long table shows only the
// rows that most need a look.
std::string ToTables(const v1::ServerStatus& status);

// On one line, with every field under its own name. All text must be UTF-8.
std::string ToJson(const v1::ServerStatus& status);

// Escapes whatever text in it is not UTF-8, which neither protobuf nor JSON would carry.
void MendText(google::protobuf::Message& message);

// Says for how long a dispatcher or a coordinator has had nothing to do, from polls of its status.
class IdleClock {
 public:
  // None while it has work, and until it has had some. Work that came and went since the last call
  // counts too.
  std::optional<Duration> Observe(const v1::ServerStatus& status, TimePoint now);

 private:
  double arrivals_ = 0;
  std::optional<TimePoint> last_busy_;
};

}  // namespace headrace::status
