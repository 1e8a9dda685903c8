// Every target-independent op.
#pragma once

#include "kiln/ir/ops/boxes.h"
#include "kiln/ir/ops/control.h"
#include "kiln/ir/ops/elementwise.h"
#include "kiln/ir/ops/movement.h"
#include "kiln/ir/ops/recurrent.h"
#include "kiln/ir/ops/reduction.h"
#include "kiln/ir/ops/spatial.h"
#include "kiln/ir/ops/structure.h"
