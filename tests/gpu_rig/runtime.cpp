// A CUDA runtime over host memory, whose streams run nothing until they are waited for.
// So a buffer that is reused too early, or a result that is read too soon, gives wrong numbers.

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>

namespace {

enum Status {
  kSuccess = 0,
  kNoMemory = 2,
  kNoDevice = 100,
  kBadDevice = 101,
  kBadHandle = 400,
  kNotReady = 600
};
enum MemoryType { kPageable = 0, kPinned = 1, kDevice = 2 };
constexpr int kDevices = 2;
constexpr int kJunk = 0xAB;

struct Stream {
  int device;
  unsigned flags = 0;
  std::deque<std::function<void()>> waiting{};
  size_t queued = 0;
};

struct Event {
  int device;
  Stream* stream = nullptr;
  size_t position = 0;
};

struct Block {
  size_t size;
  MemoryType type;
};

// Work may call Python, so it runs under a lock of its own, which only waiting threads take.
std::recursive_mutex running;
std::mutex tables;
std::deque<Stream> streams{{0}, {1}};  // Each device's default stream comes first.
std::map<uintptr_t, Block> blocks;
thread_local int current_device = 0;

}  // namespace

// What tests set and read. `Controls` in __init__.py has the same fields.
struct Controls {
  std::atomic<int64_t> has_devices{1}, can_pin{1}, contexts{0}, uploaded_bytes{0};
} controls;

namespace {

// Nearly every call creates a context on the thread's current device.
int UseDevice() {
  controls.contexts |= 1 << current_device;
  return current_device;
}

Stream* Resolve(Stream* handle) {
  std::lock_guard lock(tables);
  const int device = UseDevice();
  return reinterpret_cast<uintptr_t>(handle) <= 2 ? &streams[device] : handle;
}

Event End(Stream* stream) {
  std::lock_guard lock(tables);
  return {stream->device, stream, stream->queued};
}

Status Enqueue(Stream* handle, std::function<void()> work) {
  Stream* stream = Resolve(handle);
  std::lock_guard lock(tables);
  stream->waiting.push_back(std::move(work));
  ++stream->queued;
  return kSuccess;
}

bool Reached(const Event& event) {
  std::lock_guard lock(tables);
  return !event.stream || event.stream->queued - event.stream->waiting.size() >= event.position;
}

Status RunTo(const Event& event) {
  std::lock_guard lock(running);
  while (!Reached(event)) {
    std::unique_lock taking(tables);
    const auto work = std::move(event.stream->waiting.front());
    event.stream->waiting.pop_front();
    taking.unlock();
    work();
  }
  return kSuccess;
}

Status RunDevice(int device) {
  for (size_t number = 0;; ++number) {
    std::unique_lock lock(tables);
    if (number == streams.size()) return kSuccess;
    Stream* stream = &streams[number];
    lock.unlock();
    if (stream->device == device) RunTo(End(stream));
  }
}

MemoryType TypeOf(const void* pointer) {
  std::lock_guard lock(tables);
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  auto block = blocks.upper_bound(address);
  if (block == blocks.begin()) return kPageable;
  --block;
  return address < block->first + block->second.size ? block->second.type : kPageable;
}

Status Allocate(void** pointer, size_t size, MemoryType type) {
  UseDevice();
  if (!(*pointer = std::malloc(size))) return kNoMemory;
  std::memset(*pointer, kJunk, size);
  std::lock_guard lock(tables);
  blocks[reinterpret_cast<uintptr_t>(*pointer)] = {size, type};
  return kSuccess;
}

Status Release(void* pointer) {
  for (int device = 0; device < kDevices; ++device) RunDevice(device);
  std::lock_guard lock(tables);
  blocks.erase(reinterpret_cast<uintptr_t>(pointer));
  std::free(pointer);
  return kSuccess;
}

template <typename Value>
Status Give(Value* out, Value value) {
  *out = value;
  return kSuccess;
}

}  // namespace

extern "C" {

int cudaGetDeviceCount(int* count) {
  return controls.has_devices ? Give(count, kDevices) : kNoDevice;
}
int cudaGetDevice(int* device) { return Give(device, current_device); }
int cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return kBadDevice;
  current_device = device;
  UseDevice();
  return kSuccess;
}
int cudaDeviceSynchronize() { return RunDevice(UseDevice()); }

int cudaMalloc(void** pointer, size_t size) { return Allocate(pointer, size, kDevice); }
int cudaHostAlloc(void** pointer, size_t size, unsigned) {
  return controls.can_pin ? Allocate(pointer, size, kPinned) : kNoMemory;
}
int cudaFree(void* pointer) { return Release(pointer); }
int cudaFreeHost(void* pointer) { return Release(pointer); }
int cudaPointerGetAttributes(MemoryType* type, const void* pointer) {
  return Give(type, TypeOf(pointer));
}

int cudaMemcpyAsync(void* target, const void* source, size_t size, int, Stream* stream) {
  if (TypeOf(source) == kPinned) controls.uploaded_bytes += size;
  if (TypeOf(source) == kPageable) {  // Staged, so the caller may reuse it at once.
    const auto* bytes = static_cast<const char*>(source);
    return Enqueue(stream, [=, staged = std::string(bytes, size)] {
      std::memcpy(target, staged.data(), size);
    });
  }
  Enqueue(stream, [=] { std::memmove(target, source, size); });
  return TypeOf(target) == kPageable ? RunTo(End(Resolve(stream))) : kSuccess;
}
int cudaMemsetAsync(void* target, int value, size_t size, Stream* stream) {
  return Enqueue(stream, [=] { std::memset(target, value, size); });
}
int cudaLaunchHostFunc(Stream* stream, void (*function)(void*), void* argument) {
  return Enqueue(stream, [=] { function(argument); });
}

int cudaStreamCreateWithPriority(Stream** stream, unsigned flags, int) {
  std::lock_guard lock(tables);
  return Give(stream, &streams.emplace_back(Stream{UseDevice(), flags}));
}
int cudaStreamDestroy(Stream*) { return kSuccess; }  // Events may still refer to it.
int cudaStreamGetFlags(Stream* stream, unsigned* flags) {
  return Give(flags, Resolve(stream)->flags);
}
int cudaStreamIsCapturing(Stream*, int* status) { return Give(status, 0); }
int cudaStreamSynchronize(Stream* stream) { return RunTo(End(Resolve(stream))); }
int cudaStreamQuery(Stream* stream) { return Reached(End(Resolve(stream))) ? kSuccess : kNotReady; }
int cudaStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  return Enqueue(stream, [recorded = *event] { RunTo(recorded); });
}

int cudaEventCreateWithFlags(Event** event, unsigned) {
  return Give(event, new Event{UseDevice()});
}
int cudaEventDestroy(Event* event) {
  delete event;
  return kSuccess;
}
int cudaEventRecord(Event* event, Stream* stream) {
  const Event end = End(Resolve(stream));
  return end.device == event->device ? Give(event, end) : kBadHandle;
}
int cudaEventQuery(Event* event) { return Reached(*event) ? kSuccess : kNotReady; }
int cudaEventSynchronize(Event* event) { return RunTo(*event); }

int cudaGetLastError() { return kSuccess; }
const char* cudaGetErrorName(int) { return "cudaError"; }
const char* cudaGetErrorString(int status) {
  switch (status) {
    case kNoMemory:
      return "out of memory";
    case kNoDevice:
      return "no device";
    case kBadDevice:
      return "no such device";
    case kBadHandle:
      return "the event and the stream are on different devices";
    default:
      return "the stub lacks this call";
  }
}

int cusparseCreateMatDescr(void** descriptor) { return Give<void*>(descriptor, nullptr); }

}  // extern "C"
