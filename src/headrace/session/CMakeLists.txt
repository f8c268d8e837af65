headrace_library(session
  SOURCES client.cc parcel.cc wire.cc
  DEPENDS headrace_graph headrace_rpc)

headrace_library(session_server
  SOURCES *.cc master/*.cc worker/*.cc
  DEPENDS headrace_session)
