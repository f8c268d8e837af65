headrace_library(simulated_world
  SOURCES simulated_world.cc
  DEPENDS headrace_journal)
set_target_properties(headrace_simulated_world PROPERTIES EXCLUDE_FROM_ALL ON)

headrace_take(tsan grpc_tsan.cc)
headrace_library(rpc
  SOURCES grpc_*.cc channel_cache.cc dialer*.cc direct.cc multiplexer.cc stream_calls.cc
          trust.cc rpc_test.cc unary_test.cc
  SEPARATE ${tsan}
  DEPENDS headrace_tcp static_grpc)
if(HEADRACE_SANITIZE MATCHES thread)
  target_sources(headrace_rpc PRIVATE ${tsan})
  target_link_options(headrace_rpc INTERFACE LINKER:--undefined=gpr_cv_wait)
endif()

# What needs no gRPC is a target of its own, so that an agent links little.
headrace_library(tcp
  DEPENDS headrace_cluster headrace_io PkgConfig::SSL PkgConfig::CRYPTO)
set_source_files_properties(release.cc PROPERTIES
  COMPILE_DEFINITIONS HEADRACE_VERSION="${PROJECT_VERSION}"
  SKIP_PRECOMPILE_HEADERS ON)
