headrace_library(media
  SOURCES
    exif.cc image_decoder.cc image_filter.cc image_normalize.cc image_orientation.cc image_pass.cc
    image_plan.cc image_program.cc image_resample.cc image_validate.cc jpeg_decoder.cc
    jpeg_scan.cc png_decoder.cc webp_decoder.cc
  DEPENDS headrace_base PkgConfig::JPEG PkgConfig::SPNG PkgConfig::WEBP PkgConfig::HWY
  TESTS
    image_decoder_test.cc image_normalize_test.cc image_plan_test.cc image_program_test.cc
    image_resample_test.cc image_testing.cc jpeg_scan_test.cc)
