# The libraries that Headrace's own need. The installed package looks for them with this file too.
# It adds the Debian package of each one that it does not find to HEADRACE_MISSING.

macro(headrace_need found package)
  if(NOT ${found})
    list(APPEND HEADRACE_MISSING ${package})
  endif()
endmacro()

macro(headrace_need_package name package)
  find_package(${name} QUIET ${ARGN})
  headrace_need(${name}_FOUND ${package})
endmacro()

# Defines PkgConfig::NAME. Without pkg-config, it counts as missing.
macro(headrace_need_module name module package)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  endif()
  headrace_need(${name}_FOUND ${package})
endmacro()

macro(headrace_need_library target library package)
  find_library(HEADRACE_LIBRARY_${library} ${library})
  headrace_need(HEADRACE_LIBRARY_${library} ${package})
  if(NOT TARGET ${target})
    add_library(${target} INTERFACE IMPORTED)
    target_link_libraries(${target} INTERFACE ${HEADRACE_LIBRARY_${library}})
  endif()
endmacro()

find_package(Threads REQUIRED)
headrace_need_package(PkgConfig pkgconf)
headrace_need_package(absl libabsl-dev)
headrace_need_package(Eigen3 libeigen3-dev NO_MODULE)
headrace_need_package(Protobuf libprotobuf-dev)
headrace_need_package(simdjson libsimdjson-dev)
headrace_need_module(ARCHIVE libarchive libarchive-dev)
headrace_need_module(AVIF libavif libavif-dev)
headrace_need_module(CARES libcares libc-ares-dev)
headrace_need_module(CRYPTO libcrypto libssl-dev)
headrace_need_module(HWY libhwy libhwy-dev)
headrace_need_module(ISAL libisal libisal-dev)
headrace_need_module(JPEG libjpeg libjpeg-dev)
headrace_need_module(LZMA liblzma liblzma-dev)
headrace_need_module(RE2 re2 libre2-dev)
headrace_need_module(SNDFILE sndfile libsndfile1-dev)
headrace_need_module(SOXR soxr libsoxr-dev)
headrace_need_module(SPNG spng libspng-dev)
headrace_need_module(SQLITE sqlite3 libsqlite3-dev)
headrace_need_module(SSL libssl libssl-dev)
headrace_need_module(WEBP libwebp libwebp-dev)
headrace_need_module(WEBPDEMUX libwebpdemux libwebp-dev)
headrace_need_module(XXHASH libxxhash libxxhash-dev)
headrace_need_module(ZLIB zlib zlib1g-dev)
headrace_need_module(ZSTD libzstd libzstd-dev)
headrace_need_library(Bzip2 bz2 libbz2-dev)
headrace_need_library(FarmHash farmhash libfarmhash-dev)
headrace_need_library(Gif gif libgif-dev)
# LevelDB's own CMake package asks for Snappy's development files, which its library does not need.
headrace_need_library(LevelDB leveldb libleveldb-dev)

# libtiff is linked statically, without a codec that is under the GPL. See media/tiff_port.cc.
# Debian's package brings the libraries of the other codecs.
headrace_need_library(static_tiff libtiff.a libtiff-dev)
target_link_libraries(static_tiff INTERFACE deflate jpeg lzma webp z zstd)

# pkg_check_modules would ask a dozen times, and each answer walks all of Abseil for up to a second.
set(grpc_flags "")
if(PKG_CONFIG_FOUND)
  execute_process(COMMAND ${PKG_CONFIG_EXECUTABLE} --static --libs grpc++
    OUTPUT_VARIABLE grpc_flags OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  separate_arguments(grpc_flags UNIX_COMMAND "${grpc_flags}")
  list(REMOVE_DUPLICATES grpc_flags)
endif()
headrace_need(grpc_flags libgrpc++-dev)

# gRPC is linked statically. Its shared library exports GNU-unique symbols, which the loader merges
# with those of the copies inside TensorFlow and JAX, and the first call then crashes.
if(grpc_flags AND HEADRACE_SANITIZE MATCHES thread)
  # ThreadSanitizer can tell a library's calls from ours only if it is shared.
  add_library(static_grpc INTERFACE IMPORTED)
  target_link_libraries(static_grpc INTERFACE ${grpc_flags})
elseif(grpc_flags AND NOT TARGET static_grpc)
  set(grpc_archives "")
  set(grpc_shared "")
  set(grpc_folders "")
  foreach(flag IN LISTS grpc_flags)
    if(flag MATCHES "^-L(.+)")
      list(APPEND grpc_folders ${CMAKE_MATCH_1})
    elseif(flag MATCHES "^-l((grpc|gpr|upb|utf8_range|address_sorting).*)")
      set(name ${CMAKE_MATCH_1})
      find_library(ARCHIVE_${name} lib${name}.a HINTS ${grpc_folders})
      headrace_need(ARCHIVE_${name} libgrpc++-dev)
      list(APPEND grpc_archives ${ARCHIVE_${name}})
    elseif(flag MATCHES "^-l(.+)")
      list(APPEND grpc_shared ${CMAKE_MATCH_1})
    endif()
  endforeach()
  list(JOIN grpc_archives "," grpc_archives)
  add_library(static_grpc INTERFACE IMPORTED)
  target_link_libraries(static_grpc
    INTERFACE "$<LINK_GROUP:RESCAN,${grpc_archives}>" ${grpc_shared})
endif()
