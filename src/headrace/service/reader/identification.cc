#include "headrace/service/reader/identification.h"

#include "headrace/base/blocking_read.h"
#include "headrace/base/thread_pool.h"
#include "headrace/pipeline/identity.h"

namespace headrace::service {

Identification::Identification(JobSpec spec) {
  const bool may_block = HasDataToIdentify(spec.job.pipeline().source());
  const auto task = std::make_shared<std::packaged_task<StatusOr<JobSpec>()>>(
      [spec = std::move(spec)]() mutable -> StatusOr<JobSpec> {
        HR_ASSIGN_OR_RETURN(spec.data, Identify(*spec.job.mutable_pipeline(), spec.constants));
        return std::move(spec);
      });
  result_ = task->get_future();
  if (may_block) {
    NamedThread("headrace-sample", [task] { (*task)(); }).detach();
  } else {
    (*task)();
  }
}

StatusOr<JobSpec> Identification::Await(TimePoint deadline) const {
  if (result_.wait_until(deadline) == std::future_status::ready) {
    return result_.get();
  }
  const std::optional<BlockingRead::Report> read = BlockingRead::Longest();
  return Error(StatusCode::kDeadlineExceeded,
               read ? "storage to answer a read of " + read->name : "a digest of the data");
}

}  // namespace headrace::service
