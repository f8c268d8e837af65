// The protocol of tf.data service, for stock TensorFlow clients. docs/tf-data.md describes it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "headrace/base/environment.h"
#include "headrace/compat/tf_data/gateway/gateway_context.h"
#include "headrace/io/data_root.h"
#include "headrace/rpc/credentials.h"
#include "headrace/service/adapter.h"

namespace headrace::compat::tf_data {

struct DispatcherAccess {
  rpc::Trust trust;
  std::optional<DataRoot> files;  // None: only the workers check the names of files.
  std::function<StatusOr<std::unique_ptr<Journal>>()> open_journal;  // Null: no journal.
  // Called on the loop if the journal can no longer be written.
  std::function<void(const Status&)> on_failure;
};

std::unique_ptr<service::DispatcherAdapter> MakeDispatcherAdapter(
    const GatewayOptions& options, DispatcherAccess access,
    Environment& environment = Environment::Real());

// Datasets hold storage credentials, so the journal is encrypted with a key from the pool's token.
StatusOr<std::unique_ptr<Journal>> OpenGatewayJournal(const std::string& folder,
                                                      const rpc::Token& token);

// `cache_bytes` is the budget of all the worker's cross-trainer caches together.
std::unique_ptr<service::WorkerAdapter> MakeWorkerAdapter(rpc::Trust trust, size_t cache_bytes);

}  // namespace headrace::compat::tf_data
