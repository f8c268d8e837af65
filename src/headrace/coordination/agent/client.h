// How an agent reaches its coordinator.
#pragma once

#include <memory>
#include <string>

#include "headrace/cluster/locator.h"
#include "headrace/rpc/credentials.h"
#include "headrace/rpc/tcp.h"

namespace headrace::coordination {

struct Client {
  std::string name;  // For messages, for example "the coordinator at 10.0.0.1:5051".
  rpc::Dial dial;    // It owns whatever it needs.
  // Makes a new Client, to report a failure at exit. It owns no thread itself. May be null.
  std::function<StatusOr<Client>()> again;
};

// Over TCP, on `loop`, which several clients may share. Null: on a thread of its own.
StatusOr<Client> TcpClient(const Locator& coordinator, const rpc::Credentials& credentials,
                           std::shared_ptr<rpc::TcpLoop> loop = nullptr);

}  // namespace headrace::coordination
