// Bob Jenkins's lookup3 hash, which HDF5 keeps as the checksum of its metadata.
#include "kernels.h"

namespace {

uint32_t rotated(uint32_t word, int bits) { return word << bits | word >> (32 - bits); }

uint32_t lookup3(nb::handle object) {
  const Buffer buffer(object, Buffer::kRead);
  const auto* bytes = buffer.data<uint8_t>();
  const size_t size = buffer.bytes();
  const uint32_t seed = 0xdeadbeef + static_cast<uint32_t>(size);
  uint32_t state[] = {seed, seed, seed};
  for (size_t i = 0; i < size; ++i) {
    if (i && i % 12 == 0) {
      int step = 0;
      for (const int bits : {4, 6, 8, 16, 19, 4}) {
        uint32_t &x = state[step % 3], &y = state[(step + 1) % 3], &z = state[(step + 2) % 3];
        x = (x - z) ^ rotated(z, bits);
        z += y;
        ++step;
      }
    }
    state[i % 12 / 4] += uint32_t{bytes[i]} << 8 * (i % 4);
  }
  int step = 2;
  for (const int bits : {14, 11, 25, 16, 4, 14, 24}) {
    uint32_t &x = state[step % 3], &z = state[(step + 2) % 3];
    x = (x ^ z) - rotated(z, bits);
    ++step;
  }
  return state[2];
}

}  // namespace

void bind_lookup3(nb::module_& module) { module.def("lookup3", lookup3); }
