// Unpacking and checking on the device. Each kernel only sets `*failed`; the host finds the cause.
using u8 = unsigned char;
using u32 = unsigned int;
using u64 = unsigned long long;

constexpr u32 kRun = 256, kBlock = 2048, kWarp = 32, kWarps = 8, kEveryLane = 0xFFFFFFFF;
enum Mode { kRaw, kOffsets, kSteps, kWholeFloats };

// From any address. It may touch the seven bytes that follow.
__device__ u32 load32(const u8* bytes) {
  const u64 address = reinterpret_cast<u64>(bytes);
  const u32* words = reinterpret_cast<const u32*>(address & ~3ull);
  return __funnelshift_r(words[0], words[1], 8 * (address & 3));
}

template <typename Word>
__device__ Word load(const u8* bytes) {
  return sizeof(Word) == 4 ? load32(bytes) : load32(bytes) | u64{load32(bytes + 4)} << 32;
}

__device__ u32 mask_of(u32 bits) { return static_cast<u32>((1ull << bits) - 1); }

// A warp unpacks one run, as spec/format.md defines it. Returns its end, or null if it is invalid.
template <typename Word>
__device__ const u8* unpack_run(const u8* data, const u8* end, u32* codes, Word* out, u64 kept) {
  const u32 lane = threadIdx.x % kWarp;
  if (end - data < 4) return nullptr;
  const u32 mode = data[0], bits = data[1], range_bits = data[2], exceptions = data[3];
  data += 4;
  if (mode == kRaw) {
    if (end - data < kRun * sizeof(Word)) return nullptr;
    for (u32 i = lane; i < kRun && i < kept; i += kWarp)
      out[i] = load<Word>(data + i * sizeof(Word));
    return data + kRun * sizeof(Word);
  }
  if (mode > kWholeFloats || range_bits > 32 || bits > range_bits) return nullptr;
  const u32 planes = (range_bits - bits + 7) / 8;
  if (end - data < sizeof(Word) + 32 * bits + exceptions * (1 + planes)) return nullptr;
  const Word base = load<Word>(data);
  data += sizeof(Word);
  for (u32 i = lane; i < kRun; i += kWarp) {
    const u32 bit = i / 8 * bits;
    const u8 *low = data + bit / 32 * 32 + i % 8 * 4, *high = bit % 32 + bits > 32 ? low + 32 : low;
    codes[i] = bits ? __funnelshift_r(load32(low), load32(high), bit % 32) & mask_of(bits) : 0;
  }
  data += 32 * bits;
  __syncwarp();
  for (u32 n = lane; n < exceptions; n += kWarp) {
    for (u32 byte = 0; byte < planes; ++byte) {
      atomicOr(codes + data[n], u32{data[(byte + 1) * exceptions + n]} << (bits + 8 * byte));
    }
  }
  __syncwarp();
  u32 before = kEveryLane;
  for (u32 i = lane; i < kRun; i += kWarp) {
    u32 offset = codes[i];
    if (mode == kSteps) {
      offset += 1;
      for (u32 reach = 1; reach < kWarp; reach *= 2) {
        const u32 earlier = __shfl_up_sync(kEveryLane, offset, reach);
        if (lane >= reach) offset += earlier;
      }
      offset += before;
      before = __shfl_sync(kEveryLane, offset, kWarp - 1);
    }
    Word item = base + (offset & mask_of(range_bits));
    if (mode == kWholeFloats) {
      const int whole = static_cast<int>(item);
      item = sizeof(Word) == 4 ? __float_as_uint(static_cast<float>(whole))
                               : static_cast<u64>(__double_as_longlong(static_cast<double>(whole)));
    }
    if (i < kept) out[i] = item;
  }
  __syncwarp();
  return data + exceptions * (1 + planes);
}

// A warp for each block, whose bytes lie between its two `bounds`.
template <typename Word>
__global__ void unpack(const u8* bytes, const u64* bounds, Word* items, u64 count, u32* failed) {
  __shared__ u32 codes[kWarps][kRun];
  const u64 block = u64{blockIdx.x} * kWarps + threadIdx.x / kWarp;
  if (block * kBlock >= count) return;
  const u8 *data = bytes + bounds[2 * block], *end = bytes + bounds[2 * block + 1];
  for (u64 first = block * kBlock; data && first < (block + 1) * kBlock; first += kRun) {
    data = unpack_run(data, end, codes[threadIdx.x / kWarp], items + first,
                      count > first ? count - first : 0);
  }
  if (data != end) *failed = 1;
}

// A thread for each block, of a multiple of 16 bytes. `table` is the array's table of checksums.
__global__ void verify(const u32* words, u64 count, u64 step, const u32* table, u32* failed) {
  __shared__ u32 remainders[4][256];
  for (u32 n = 0, crc = threadIdx.x; n < 4; ++n) {
    for (u32 bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
    remainders[n][threadIdx.x] = crc;
  }
  __syncthreads();
  const u64 block = u64{blockIdx.x} * blockDim.x + threadIdx.x;
  if (block * step >= count) return;
  u32 crc = ~(block ? table[block] : 0);
  const auto add = [&](u32 word) {
    word ^= crc;
    crc = remainders[3][word & 255] ^ remainders[2][word >> 8 & 255] ^
          remainders[1][word >> 16 & 255] ^ remainders[0][word >> 24];
  };
  u64 n = block * step;
  const u64 stop = min(n + step, count);
  for (; n + 4 <= stop; n += 4) {
    const uint4 four = *reinterpret_cast<const uint4*>(words + n);
    add(four.x), add(four.y), add(four.z), add(four.w);
  }
  for (; n < stop; ++n) add(words[n]);
  if (~crc != table[block + 1]) *failed = 1;
}

// A thread for each index: it is below `limit`, and above the one before unless it starts a row.
template <typename Word>
__global__ void inspect(const Word* indices, u64 count, u64 limit, const Word* pointers, u64 rows,
                        u32* failed) {
  const u64 position = u64{blockIdx.x} * blockDim.x + threadIdx.x;
  if (position >= count) return;
  if (indices[position] >= limit) *failed = 1;
  if (!position || indices[position] > indices[position - 1]) return;
  u64 low = 0, high = rows;
  while (low < high) {
    const u64 middle = (low + high) / 2;
    if (pointers[middle] < position) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  if (pointers[low] != position) *failed = 1;
}
