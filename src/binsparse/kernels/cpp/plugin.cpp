// The packed codec as a filter plugin, for any program that uses the HDF5 library.
//
// It declares the little that it needs of H5Zpublic.h and H5PLextern.h, which has been the same
// since HDF5 1.8.11, and so builds without HDF5 and loads into any release of it.
#include <cstdlib>

#include "packed.h"

#ifdef _WIN32
#define EXPORT extern "C" __declspec(dllexport)
#else
#define EXPORT extern "C" __attribute__((visibility("default")))
#endif

namespace {

constexpr int kFilter = 47031;
constexpr unsigned kReverse = 0x100;

// Each returns the size of what it has allocated and filled, or 0 if it failed.
size_t decode(const uint8_t* chunk, size_t size, void*& out) {
  if (size < sizeof(packed::ChunkHeader)) return 0;
  const auto [count, width] = packed::load<packed::ChunkHeader>(chunk);
  const size_t start = sizeof(packed::ChunkHeader) + 4 * packed::count_blocks(count);
  // Every run has a header, which bounds what a small chunk can make us allocate.
  if (width > 8 || start + count / packed::kRun * sizeof(packed::RunHeader) > size) return 0;
  const size_t bytes = size_t{count} * width;
  if (!packed::can_pack(bytes, width) || !(out = std::malloc(bytes))) return 0;
  return packed::unpack(chunk + start, size - start, count, width, out, count) ? bytes : 0;
}

size_t encode(const uint8_t* items, size_t size, uint32_t width, bool is_float, void*& out) {
  if (!packed::can_pack(size, width)) return 0;
  if (!(out = std::malloc(packed::largest_chunk(size / width, width)))) return 0;
  return packed::pack(items, {static_cast<uint32_t>(size / width), width}, is_float,
                      static_cast<uint8_t*>(out));
}

// The parameters are the bytes in an item, whether it is a float, and the items in a chunk.
size_t filter(unsigned flags, size_t parameter_count, const unsigned parameters[], size_t size,
              size_t* room, void** buffer) {
  if (parameter_count != 3) return 0;
  const auto* bytes = static_cast<const uint8_t*>(*buffer);
  const size_t plain = size_t{parameters[0]} * parameters[2];
  void* out = nullptr;
  size_t filled = 0;
  if (flags & kReverse) {
    // HDF5 would read past the end of a chunk that came out short.
    filled = decode(bytes, size, out) == plain ? plain : 0;
  } else if (size == plain) {
    filled = encode(bytes, size, parameters[0], parameters[1] != 0, out);
  }
  std::free(filled ? *buffer : out);
  if (filled) *buffer = out, *room = filled;
  return filled;
}

const struct {
  int version, id;
  unsigned can_encode, can_decode;
  const char* name;
  void (*can_apply)(), (*set_local)();
  decltype(filter)* apply;
} kClass = {1, kFilter, 1, 1, "binsparse packed", nullptr, nullptr, filter};

}  // namespace

EXPORT int H5PLget_plugin_type() { return 0; }
EXPORT const void* H5PLget_plugin_info() { return &kClass; }
