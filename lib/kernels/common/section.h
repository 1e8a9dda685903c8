#pragma once

/// For the functions in which a run spends its time. Firmware may want them in fast memory.
#ifdef KILN_CODE_SECTION
#define KILN_OUT_OF_LINE [[gnu::noinline, gnu::section(KILN_CODE_SECTION)]]
#else
#define KILN_OUT_OF_LINE [[gnu::noinline]]
#endif
