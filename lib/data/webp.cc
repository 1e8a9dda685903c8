#include <memory>

#include <webp/decode.h>
#include <webp/demux.h>

#include "data/decoders.h"

namespace kiln {
namespace {

// It points into the file.
ByteView ExifOfWebp(ByteView file) {
  const WebPData data{file.data(), file.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> demuxer(WebPDemux(&data), WebPDemuxDelete);
  WebPChunkIterator found;
  if (!demuxer || WebPDemuxGetChunk(demuxer.get(), "EXIF", 1, &found) == 0) return {};
  const ByteView exif(found.chunk.bytes, found.chunk.size);
  WebPDemuxReleaseChunkIterator(&found);
  return AsText(exif).starts_with(kExifPrefix) ? exif.subspan(kExifPrefix.size()) : exif;
}

}  // namespace

StatusOr<Image> DecodeWebp(ByteView file) {
  WebPBitstreamFeatures features;
  if (WebPGetFeatures(file.data(), file.size(), &features) != VP8_STATUS_OK) return Invalid("its header is damaged");
  if (features.has_animation != 0) return Unsupported("it is an animation; save one frame of it");
  KILN_ASSIGN_OR_RETURN(Image image, NewImage(features.width, features.height));
  std::vector<uint8_t> alpha(image.width * image.height), rgba(4 * alpha.size());
  if (WebPDecodeRGBAInto(file.data(), file.size(), rgba.data(), rgba.size(), 4 * features.width) == nullptr) {
    return Invalid("it is truncated or damaged");
  }
  for (size_t i = 0; i < alpha.size(); ++i) {
    std::copy_n(&rgba[4 * i], 3, &image.pixels[3 * i]);
    alpha[i] = rgba[4 * i + 3];
  }
  KILN_RETURN_IF_ERROR(CheckVisibleWithout(alpha, image));
  return Upright(std::move(image), ExifOfWebp(file));
}

}  // namespace kiln
