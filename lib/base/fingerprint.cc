#ifdef __EMSCRIPTEN__
#include <emscripten.h>  // Or xxhash.h includes its templates with C linkage.
#endif

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "kiln/base/bytes.h"

namespace kiln {

uint64_t Fingerprint(ByteView bytes, uint64_t seed) { return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed); }

}  // namespace kiln
