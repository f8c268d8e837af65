# Highway includes each separate file again for each kind of CPU.
headrace_library(media
  SEPARATE image_normalize.cc image_resample.cc
  DEPENDS headrace_base PkgConfig::JPEG PkgConfig::SPNG PkgConfig::WEBP PkgConfig::HWY)
