// What a job's process runs. See job_process.h.
#pragma once

#include "headrace/base/file_descriptor.h"
#include "headrace/pipeline/host.h"

namespace headrace::service {

// Serves one job, with all of its host functions on the calling thread, until the worker at the
// other end of `socket` lets go. The process must then end, since other threads run on. If a
// function does not return, this ends it.
Status ServeJob(FileDescriptor socket, Host& host);

}  // namespace headrace::service
