// Reading a request and writing its answer. No socket is touched here.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace headrace::status {

struct HttpRequest {
  std::string method;
  std::string path;  // Without the query.
  std::string host;  // The Host header; empty if there is none.
};

struct HttpAnswer {
  const char* status;  // Such as "200 OK".
  std::string body;
  std::string type = "text/plain; charset=utf-8";
};

// Whether a connection's first bytes are enough to answer: a whole head, or what cannot become one.
bool IsAnswerable(std::string_view received);

// The bytes to send before closing. `route` is called only for a well-formed request.
std::string Respond(std::string_view received,
                    const std::function<HttpAnswer(const HttpRequest&)>& route);

}  // namespace headrace::status
