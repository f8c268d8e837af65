# Highway includes each of these files again for each kind of CPU.
file(GLOB simd RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *_simd.cc)
headrace_library(media
  SEPARATE ${simd} jpeg_decoder.cc
  # Only some CPUs can fuse a product with a sum, and they would then give other results. Set for a
  # single file, the option would be overridden by the precompiled header.
  OPTIONS -ffp-contract=off
  DEPENDS headrace_tensor PkgConfig::JPEG PkgConfig::SPNG PkgConfig::WEBP PkgConfig::WEBPDEMUX
    PkgConfig::AVIF Gif static_tiff PkgConfig::HWY
    PkgConfig::SNDFILE PkgConfig::MPG123 PkgConfig::OGG PkgConfig::VORBIS PkgConfig::SOXR)

# JpegScan replaces libjpeg's Huffman decoder through a private header, which Debian installs and
# upstream does not. Without it, libjpeg decodes alone: the same pixels, more slowly.
include(CheckCXXSourceCompiles)
block()
  set(CMAKE_REQUIRED_INCLUDES ${JPEG_INCLUDE_DIRS})
  check_cxx_source_compiles("#include <cstdio>\n#include <jpeglib.h>\n#include <jpegint.h>
    int main() { return jpeg_entropy_decoder{}.decode_mcu != nullptr; }" HEADRACE_HAS_JPEGINT)
endblock()
if(NOT HEADRACE_HAS_JPEGINT)
  set_property(SOURCE jpeg_decoder.cc PROPERTY COMPILE_DEFINITIONS HEADRACE_WITHOUT_JPEGINT)
endif()

# The decoder's tests again, on a jpeg_decoder.cc that cannot use the header. The linker takes this
# copy in place of the library's, which is SEPARATE for that reason.
if(HEADRACE_TESTS)
  file(CONFIGURE OUTPUT hidden/jpegint.h CONTENT "#error This build must not need jpegint.h\n")
  set(suite media_without_jpegint_test)
  add_executable(${suite} EXCLUDE_FROM_ALL image_decoder_test.cc image_testing.cc jpeg_decoder.cc)
  target_compile_definitions(${suite} PRIVATE HEADRACE_WITHOUT_JPEGINT)
  target_compile_options(${suite} PRIVATE ${HEADRACE_WARNINGS} -O0)
  target_include_directories(${suite} BEFORE PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/hidden)
  target_precompile_headers(${suite} REUSE_FROM headrace_test_headers)
  target_link_libraries(${suite} PRIVATE headrace_media GTest::gmock GTest::gtest_main)
  add_dependencies(headrace_tests ${suite})
  add_test(NAME media_without_jpegint COMMAND ${suite})
  set_tests_properties(media_without_jpegint PROPERTIES TIMEOUT ${HEADRACE_TEST_SECONDS})
endif()
