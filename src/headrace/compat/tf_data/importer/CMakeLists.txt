headrace_library(importer
  SOURCES
    batches.cc bound.cc cache.cc dataset.cc elements.cc groups.cc importer.cc interleave.cc joins.cc
    kinds.cc plain_records.cc readers.cc recipe.cc replayer.cc rewrites.cc runtime.cc shuffle.cc
    slots.cc sources.cc stages.cc survey.cc tensor_function.cc
  DEPENDS headrace_graph headrace_pipeline
  TESTS importer_test.cc)
