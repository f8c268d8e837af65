set(page dom.js format.js icon.svg index.html page.css page.js parts.js plot.js views.js)
list(TRANSFORM page PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/page/)
set(embed ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake)
add_custom_command(OUTPUT assets.cc
  COMMAND ${CMAKE_COMMAND} "-DFILES=${page}" -DOUTPUT=assets.cc -P ${embed}
  DEPENDS ${page} ${embed}
  VERBATIM)

headrace_library(http COLD
  SOURCES *.cc assets.cc
  DEPENDS headrace_status PkgConfig::PROMETHEUS PkgConfig::SSL)
