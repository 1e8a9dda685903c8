#include "kiln/base/bytes.h"

#include "base/large_bytes.h"

template class std::vector<uint8_t, kiln::AlignedAllocator<uint8_t>>;

void kiln::Free(Bytes& bytes) { bytes = Bytes(); }
