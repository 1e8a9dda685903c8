// Board runtimes never read past a kmodel's last body, so Kiln puts its NetInfo there. docs/formats.md has the layout.
#pragma once

#include <optional>

#include "kiln/base/net_info.h"

namespace kiln::k210 {

StatusOr<Bytes> WriteTrailer(const NetInfo& info);

/// From all that follows the last body. Anything else there is passed over, as a board does: flashing tools pad files.
StatusOr<std::optional<NetInfo>> ReadTrailer(ByteView rest);

}  // namespace kiln::k210
