// A server's status, and the forms in which it is shown.
#pragma once

#include <functional>
#include <string>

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

}  // namespace headrace::status
