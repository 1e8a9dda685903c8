// From a Plan to a kmodel.
#pragma once

#include "targets/k210/firmware.h"
#include "targets/k210/steps.h"

namespace kiln::k210 {

/// Writes the version that the settings ask for, or else the better one, and completes the plan's NetInfo.
StatusOr<Bytes> WriteKmodel(Plan& plan, const TargetSettings& settings);

// The rest is shared by the writers of the two versions.

/// Buffer::space, in the order in which the target lists its memories.
inline constexpr int64_t kMainSpace = 0, kKpuSpace = 1;

/// The KPU reads its tables straight from the file, which firmware loads at a multiple of this.
inline constexpr int64_t kTableAlignment = 256;
inline constexpr int64_t kBodyAlignment = 8;

inline uint32_t Word(int64_t value) { return static_cast<uint32_t>(value); }

/// A part of a buffer.
inline Buffer Part(const Buffer& whole, int64_t offset, int64_t bytes) {
  return {whole.space, whole.offset + offset, bytes};
}

/// A file without its trailer.
struct Written {
  Bytes file;
  /// For each layer or node, the step that it is a part of.
  std::vector<size_t> steps;
};

/// A KPU layer, with its source and destination addresses filled in.
struct KpuStep {
  KpuConfig config;
  KpuTables tables;
};

/// A layer or node before its place in the file is known.
struct Body {
  size_t step = 0;
  uint32_t code = 0;
  Bytes bytes;
  std::optional<KpuStep> kpu;
  /// Where a KPU layer sends its result in main memory.
  std::optional<Buffer> copy;
};

/// Appends the table of layers and then their bodies. A KPU layer's body depends on its offset in the file, so
/// `append_kpu` writes it.
StatusOr<Written> AppendBodies(Bytes file, std::span<const Body> bodies,
                               const std::function<Status(const Body&, Bytes&)>& append_kpu);

/// The body of a KPU layer's step, which takes in the download that follows it.
Body KpuBody(const Plan& plan, size_t step, const KpuWork& work, uint32_t code);
/// Whether a step is such a download.
bool IsPartOfKpuLayer(const Plan& plan, size_t step);

/// The firmware uploads only whole maps. So an upload to a taller canvas is split into one for each group of channels
/// that share a line.
struct Upload {
  Buffer from, to;
  MapShape shape;
};
std::vector<Upload> SplitUpload(const Step& step, const UploadWork& work);

/// The byte ranges of its input that a take copies, with neighbours merged.
std::vector<Buffer> TakenRanges(const Buffer& input, const TakeWork& work);

/// More working memory, at the end of the main buffer.
Buffer AddMainMemory(Plan& plan, int64_t bytes);

/// Firmware feeds one input. This makes that a buffer in main memory that holds all of them end to end, and adds the
/// steps that move each to its place.
void StageInputs(Plan& plan);

/// If the profile allows v4, this refuses what the vendor's own v3 models never do.
StatusOr<Written> WriteV3(Plan& plan, const Profile& profile);
StatusOr<Written> WriteV4(Plan& plan);

/// Makes the first step one that the v3 runtime can feed.
Status LeadInForV3(Plan& plan, const Profile& profile);

/// MaixPy's `run_yolo2` takes its grid from the registers of a v3 file's last KPU layer. If that layer has another
/// shape than the output, this adds one that has it, and whose result nothing reads.
void ShowYoloGrid(Plan& plan);

}  // namespace kiln::k210
