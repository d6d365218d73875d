// Strings out of one collection of HDF5's global heap. The library itself is the twin.
#include <cstring>
#include <string_view>
#include <vector>

#include "kernels.h"

namespace {

// Of a collection, and of each object in it.
constexpr size_t kHeaderBytes = 16;

uint64_t little_endian(const char* bytes, size_t width) {
  uint64_t value = 0;
  while (width--) value = value << 8 | static_cast<unsigned char>(bytes[width]);
  return value;
}

// For each (row, object, size), copies the object to that row. False if anything does not fit.
bool heap_strings(nb::handle collection_array, nb::handle wanted_array, nb::handle row_array) {
  const Buffer collection(collection_array, Buffer::kRead), wanted(wanted_array, Buffer::kRead);
  const Buffer rows(row_array, Buffer::kWrite);
  const char* bytes = collection.data();
  std::vector<std::string_view> objects;
  for (size_t at = kHeaderBytes; at + kHeaderBytes <= collection.bytes();) {
    const size_t object = little_endian(bytes + at, 2), size = little_endian(bytes + at + 8, 8);
    if (object == 0) break;  // The free space.
    at += kHeaderBytes;
    if (size > collection.bytes() - at) return false;
    if (object >= objects.size()) objects.resize(object + 1);
    objects[object] = {bytes + at, size};
    at += (size + 7) / 8 * 8;
  }
  const auto* next = wanted.data<const uint64_t>();
  for (size_t left = wanted.bytes() / (3 * sizeof *next); left; --left, next += 3) {
    const uint64_t row = next[0], object = next[1], size = next[2];
    if (row >= rows.size() || object >= objects.size() || size > rows.item_bytes()) return false;
    const std::string_view text = objects[object];
    if (text.size() != size || text.find('\0') != text.npos) return false;
    if (size) std::memcpy(rows.data() + row * rows.item_bytes(), text.data(), size);
  }
  return true;
}

}  // namespace

void bind_heap(nb::module_& module) { module.def("heap_strings", heap_strings); }
