// Chooses the Highway targets to compile. Include it before any Highway header.
#pragma once

// Highway gives better targets lower bits, so `target - 1` names all that are better than `target`,
// whichever ones this release knows. The kernels are written for vectors of 128 and 256 bits.
#if defined(__aarch64__)
#define HWY_DISABLED_TARGETS (HWY_NEON - 1)
#elif defined(__x86_64__)
#define HWY_DISABLED_TARGETS ((HWY_AVX2 - 1) | HWY_SSSE3)
#else
#define HWY_COMPILE_ONLY_SCALAR
#endif
