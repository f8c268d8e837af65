# Integers wrap around, and the loops marked `omp simd` are vectorised.
set(numerics -fwrapv -fopenmp-simd -fno-math-errno -fno-trapping-math)

headrace_take(loops *_loops.cc)
headrace_library(ops
  DEPENDS headrace_bundle headrace_example headrace_media headrace_proto headrace_text_formats
          absl::flat_hash_map absl::str_format FarmHash PkgConfig::RE2
  OPTIONS ${numerics}
  TESTS ../media/image_testing.cc sample_nodes.cc)
target_link_libraries(headrace_ops PRIVATE Eigen3::Eigen)

# The vector loops for one kind of CPU. Each copy has Eigen in a namespace of its own, and is
# optimised in every type of build, so that no function with newer instructions is shared with other
# code.
function(simd_loops target)
  add_library(headrace_simd_${target} OBJECT ${loops})
  target_include_directories(headrace_simd_${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(headrace_simd_${target}
    PRIVATE HEADRACE_SIMD_TARGET=${target} Eigen=Eigen_${target} EIGEN_NO_DEBUG)
  target_compile_options(headrace_simd_${target}
    PRIVATE ${HEADRACE_WARNINGS} ${numerics} -O2 ${ARGN})
  target_link_libraries(headrace_simd_${target} PRIVATE Eigen3::Eigen)
  target_sources(headrace_ops PRIVATE $<TARGET_OBJECTS:headrace_simd_${target}>)
endfunction()

set_source_files_properties(pixel_loops.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
simd_loops(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  simd_loops(avx2 -mavx2 -mfma -ffp-contract=fast)
endif()
