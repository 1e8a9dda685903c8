#include "kernels/isa/avx512vnni.h"

#include "kernels/entry_points.h"

namespace kiln::kernels::avx512vnni {

extern constexpr EntryPoints kEntryPoints =
    Only<Zmm<true>, DynamicDense, QuantizedConv, QuantizedDepthwiseConv, QuantizedRecurrent>();

}  // namespace kiln::kernels::avx512vnni
