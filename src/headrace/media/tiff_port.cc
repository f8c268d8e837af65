// What libtiff's static library gets from us, so that the linker leaves out three of its files.
//
// The shared libtiff loads JBIG-KIT, which is under the GPL and must not be in the wheel. So the
// static one is linked, without the codecs for JBIG and LERC. Its layer over the operating system
// cannot go into a shared object, and these few functions are all that is needed of that.
#include <tiffio.h>

#include <cstdlib>
#include <cstring>

// NOLINTBEGIN: libtiff chose the names.
extern "C" {

TIFFErrorHandler _TIFFerrorHandler = nullptr;
TIFFErrorHandler _TIFFwarningHandler = nullptr;

void* _TIFFmalloc(tmsize_t bytes) { return bytes == 0 ? nullptr : std::malloc(bytes); }
void* _TIFFcalloc(tmsize_t count, tmsize_t bytes) {
  return count == 0 || bytes == 0 ? nullptr : std::calloc(count, bytes);
}
void* _TIFFrealloc(void* memory, tmsize_t bytes) { return std::realloc(memory, bytes); }
void _TIFFfree(void* memory) { std::free(memory); }
void _TIFFmemset(void* to, int byte, tmsize_t bytes) {
  if (bytes > 0) std::memset(to, byte, bytes);
}
void _TIFFmemcpy(void* to, const void* from, tmsize_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}
int _TIFFmemcmp(const void* one, const void* other, tmsize_t bytes) {
  return std::memcmp(one, other, bytes);
}

int TIFFInitJBIG(TIFF* tiff, int) {
  TIFFErrorExtR(tiff, "JBIG", "JBIG compression is not supported");
  return 0;
}
int TIFFInitLERC(TIFF* tiff, int) {
  TIFFErrorExtR(tiff, "LERC", "LERC compression is not supported");
  return 0;
}

}  // extern "C"
// NOLINTEND
