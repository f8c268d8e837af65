// A tf.data pipeline, which the importer in compat/ runs.
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

StatusOr<Source> BuildImported(SourceSetup& setup) {
  if (!setup.importer) return InvalidArgument("this worker cannot run a tf.data pipeline");
  return setup.importer->Import(setup.source, setup.constants);
}

const bool kImportedRegistered =
    RegisterSource(v1::Source::kImported, {
                                              .name = "imported",
                                              .access = Access::kSplits,
                                              .has_files = true,
                                              .identify = nullptr,
                                              .build = BuildImported,
                                              .is_foreign = true,
                                          });

}  // namespace
}  // namespace headrace
