# What `cmake --install` gives: the command, the libraries, their headers and a CMake package.
# A wheel takes only the component `python`.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(headrace_headrace INTERFACE)
target_link_libraries(headrace_headrace
  INTERFACE headrace_agent headrace_loader headrace_session_server)

# Exports headrace_NAME as headrace::NAME, with those of our libraries that it links.
function(headrace_export target)
  get_target_property(exported ${target} EXPORT_NAME)
  if(exported)
    return()
  endif()
  string(REGEX REPLACE "^headrace_" "" name ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(${target} INTERFACE cxx_std_20)
  install(TARGETS ${target} EXPORT headrace INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  get_target_property(links ${target} INTERFACE_LINK_LIBRARIES)
  string(REGEX MATCHALL "headrace_[a-z0-9_]+" ours "${links}")
  foreach(link IN LISTS ours)
    headrace_export(${link})
  endforeach()
endfunction()

headrace_export(headrace_headrace)
set_target_properties(headrace PROPERTIES EXPORT_NAME command)
install(TARGETS headrace EXPORT headrace)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/src/headrace ${PROJECT_BINARY_DIR}/generated/headrace
  TYPE INCLUDE FILES_MATCHING PATTERN "*.h" PATTERN "*.proto"
  REGEX "/headrace/(cli|compat|service/simulation|status/http)$" EXCLUDE
  REGEX "/(simulated_world|[a-z_]*testing)\\.h$" EXCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/headrace)
write_basic_package_version_file(headrace-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT headrace NAMESPACE headrace:: FILE headrace-targets.cmake
  DESTINATION ${package_folder})
install(FILES cmake/Dependencies.cmake cmake/headrace-config.cmake
  ${PROJECT_BINARY_DIR}/headrace-config-version.cmake DESTINATION ${package_folder})
install(FILES LICENSE TYPE DOC)
