// HDF5's shuffle filter: the first bytes of all items, then their second bytes, and so on.
#include <nanobind/stl/pair.h>

#include <algorithm>

#include "kernels.h"

namespace {

using Bits = std::pair<uint64_t, uint64_t>;

template <typename Word>
ALWAYS_INLINE Bits split(const void* items, size_t count, uint8_t* __restrict planes) {
  // Planes are a power of two apart, so writing all of them at once would thrash the cache.
  constexpr size_t kTile = 2048;
  const Word* __restrict words = static_cast<const Word*>(items);
  const auto* bytes = static_cast<const uint8_t*>(items);
  Word ever = 0, always = static_cast<Word>(~Word{0});
  for (size_t first = 0; first < count; first += kTile) {
    const size_t size = std::min(kTile, count - first);
    uint8_t tile[sizeof(Word)][kTile];
    for (size_t i = 0; i < size; ++i) {
      for (size_t byte = 0; byte < sizeof(Word); ++byte) {
        tile[byte][i] = bytes[(first + i) * sizeof(Word) + byte];
      }
    }
    for (size_t i = first; i < first + size; ++i) {
      ever |= words[i];
      always &= words[i];
    }
    for (size_t byte = 0; byte < sizeof(Word); ++byte) {
      std::copy_n(tile[byte], size, planes + byte * count + first);
    }
  }
  return {ever, always};
}

template <size_t kWidth>
ALWAYS_INLINE void join(const uint8_t* __restrict planes, size_t stride, size_t count,
                        uint8_t* __restrict items) {
  for (size_t i = 0; i < count; ++i) {
    for (size_t byte = 0; byte < kWidth; ++byte)
      items[i * kWidth + byte] = planes[byte * stride + i];
  }
}

MULTIVERSIONED Bits split_items(const void* items, size_t width, size_t count, uint8_t* planes) {
  switch (width) {
    case 1:
      return split<uint8_t>(items, count, planes);
    case 2:
      return split<uint16_t>(items, count, planes);
    case 4:
      return split<uint32_t>(items, count, planes);
    default:
      return split<uint64_t>(items, count, planes);
  }
}

MULTIVERSIONED void join_planes(const uint8_t* planes, size_t stride, size_t width, size_t count,
                                uint8_t* items) {
  switch (width) {
    case 1:
      return join<1>(planes, stride, count, items);
    case 2:
      return join<2>(planes, stride, count, items);
    case 4:
      return join<4>(planes, stride, count, items);
    default:
      return join<8>(planes, stride, count, items);
  }
}

// Gives the bits that any item has, and those that all have.
Bits shuffle(nb::handle source, nb::handle target) {
  const Buffer items(source, Buffer::kRead), planes(target, Buffer::kWrite);
  if (planes.bytes() != items.bytes()) throw nb::value_error("the planes do not fit the items");
  return visit_words(items, [&](const auto* words) {
    const WithoutGil released(items.bytes());
    return split_items(words, sizeof *words, items.size(), planes.data<uint8_t>());
  });
}

// The planes may be longer than the items that are wanted.
void unshuffle(nb::handle source, nb::handle target) {
  const Buffer planes(source, Buffer::kRead), items(target, Buffer::kWrite);
  if (planes.bytes() < items.bytes()) throw nb::value_error("the planes are too short");
  visit_words(items, [&](const auto* words) {
    const WithoutGil released(items.bytes());
    join_planes(planes.data<uint8_t>(), planes.bytes() / sizeof *words, sizeof *words, items.size(),
                items.data<uint8_t>());
  });
}

}  // namespace

void bind_shuffle(nb::module_& module) {
  module.def("shuffle", shuffle);
  module.def("unshuffle", unshuffle);
}
