// What flatc makes of tflite.fbs.
#pragma once

#include <climits>

#undef ARG_MAX  // A limit of POSIX's, and an operator of TFLite's.
#include <tflite_generated.h>
