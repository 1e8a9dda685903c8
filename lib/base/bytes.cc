#include "kiln/base/bytes.h"

template class std::vector<uint8_t, kiln::AlignedAllocator<uint8_t>>;
