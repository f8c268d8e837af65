# What needs no gRPC is a target of its own, so that an agent links little.
headrace_library(tcp
  SOURCES credentials.cc framing.cc handshake.cc listener.cc local_link.cc lookup.cc
          openssl_use.cc private_socket.cc release.cc stranger.cc tcp_loop.cc tcp_stream.cc tls.cc
          tls_errors.cc tls_session.cc tls_shared_key.cc token.cc
  DEPENDS headrace_cluster headrace_io PkgConfig::SSL PkgConfig::CRYPTO
  TESTS handshake_test.cc)
set_source_files_properties(release.cc PROPERTIES
  COMPILE_DEFINITIONS HEADRACE_VERSION="${PROJECT_VERSION}"
  SKIP_PRECOMPILE_HEADERS ON)

headrace_library(rpc
  SOURCES channel_cache.cc dialer.cc direct_channel.cc grpc_channel.cc grpc_entrance.cc
          grpc_server.cc grpc_support.cc multiplexer.cc stream_calls.cc trust.cc
  DEPENDS headrace_tcp static_grpc
  TESTS dialer_test.cc rpc_test.cc unary_test.cc)
if(HEADRACE_SANITIZE MATCHES thread)
  target_sources(headrace_rpc PRIVATE grpc_tsan.cc)
  target_link_options(headrace_rpc INTERFACE LINKER:--undefined=gpr_cv_wait)
endif()

headrace_library(simulated_world
  SOURCES simulated_world.cc
  DEPENDS headrace_journal)
set_target_properties(headrace_simulated_world PROPERTIES EXCLUDE_FROM_ALL ON)
