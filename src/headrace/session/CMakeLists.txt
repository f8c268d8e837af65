headrace_library(session
  SOURCES client.cc tensor_message.cc wire.cc
  DEPENDS headrace_graph headrace_rpc)

headrace_library(session_server
  SOURCES *.cc master/*.cc worker/*.cc
  DEPENDS headrace_session)
