headrace_library(rpc
  SOURCES address.cc framing.cc grpc_call.cc grpc_client.cc grpc_server.cc token.cc
  DEPENDS headrace_io static_grpc
  TESTS rpc_test.cc)
