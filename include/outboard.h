/* Outboard for C and C++ programs on Linux; docs/c.md is the guide. Generated from hosted/abi/src/c by
 * `targets/run header`. Firmware has a library and a header of its own, outboard_firmware.h.
 *
 * Any thread may call any function, and none has to be called first. A function that fails returns a
 * status other than OB_OK and leaves its outputs as they were; ob_last_error() then gives the cause.
 *
 * Handles are checked, and so are null and misaligned pointers. Any other pointer to the program's own
 * memory must be valid, as for memcpy. Images and kernels are trusted. */

#ifndef OUTBOARD_H
#define OUTBOARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A program that can use LLVM's OpenMP also gets the routines that its <omp.h> lacks.
#if (defined __clang__ || defined _OPENMP) && defined __has_include
#if __has_include(<omp.h>)
#include "outboard_openmp.h"
#endif
#endif

// Initialises an ob_argument from a variable that has exactly the type of the kernel's parameter.
#define OB_ARGUMENT(variable) {&(variable), sizeof(variable), __alignof__(__typeof__(variable))}

// The flag of ob_event_record for an event that ob_event_elapsed can take.
#define OB_EVENT_TIMED 1

// Devices that work together, and the host memory that is pinned for them.
typedef struct ob_context ob_context;

// A GPU, or a CPU device. Its handle lasts as long as the process.
typedef struct ob_device ob_device;

// A point in a stream's work. It may outlive the stream.
typedef struct ob_event ob_event;

// A kernel of a program. Its handle lasts until the program is unloaded.
typedef struct ob_kernel ob_kernel;

// An image that is loaded on one device.
typedef struct ob_program ob_program;

// Runs copies, kernels and host functions on one device, in order.
typedef struct ob_stream ob_stream;

// What a function returns: OB_OK, or the kind of its failure. A later release may add kinds.
typedef int32_t ob_status;

// What a device is, and its limits. The texts last as long as the process.
typedef struct {
  // The product's name.
  const char *name;
  // Names this very device in every process, as omp_get_uid_from_device does.
  const char *uid;
  // "cuda", "level-zero" or "cpu".
  const char *driver;
  // What images must be built for, such as "sm_90".
  const char *architecture;
  // Bytes of device memory.
  uint64_t memory;
  // Multiprocessors, subslices or cores.
  uint32_t compute_units;
  // Threads that run in lockstep.
  uint32_t warp_size;
  // The most threads in a block.
  uint32_t max_block_threads;
  // The most bytes of shared memory for a block.
  uint32_t max_shared_bytes;
  // The largest block, by dimension.
  uint32_t max_block[3];
  // The largest grid, by dimension.
  uint32_t max_grid[3];
} ob_device_info;

// One of the OB_MEMORY_ constants.
typedef uint32_t ob_memory_kind;

// A live allocation.
typedef struct {
  // The device whose heap it is from.
  ob_device *device;
  // Its first byte.
  void *start;
  // The bytes that were asked for.
  size_t size;
  // Its kind.
  ob_memory_kind kind;
} ob_memory_info;

// The figures of one kind of memory on one device, from all of Outboard's interfaces together.
typedef struct {
  // Bytes that live allocations asked for.
  uint64_t requested;
  // Bytes that they take, after rounding.
  uint64_t in_use;
  // The most that `in_use` has been.
  uint64_t peak_in_use;
  // Bytes that are freed, but that work on the device may still be using.
  uint64_t deferred;
  // Bytes held from the driver.
  uint64_t reserved;
  // The most that `reserved` has been.
  uint64_t peak_reserved;
  // Bytes of `reserved` in blocks that hold no allocation.
  uint64_t cached;
  // Allocations made so far.
  uint64_t allocations;
  // Those of them that needed a new block from the driver.
  uint64_t misses;
} ob_heap_stats;

// A function for ob_stream_call. It must not throw, or call Outboard or the device's driver.
typedef void (*ob_host_function)(void *data);

// OB_TO_DEVICE, OB_TO_HOST or OB_ON_DEVICE.
typedef uint32_t ob_direction;

// The blocks and threads of a launch. No dimension is 0.
typedef struct {
  // Blocks, by dimension.
  uint32_t grid[3];
  // Threads of a block, by dimension.
  uint32_t block[3];
  // Bytes of dynamic shared memory for each block.
  uint32_t shared_bytes;
} ob_shape;

// One argument of a kernel. OB_ARGUMENT fills it in.
typedef struct {
  // Where the value is. For an argument that is a pointer, this points to the pointer.
  const void *value;
  // The size of its type.
  size_t size;
  // The alignment of its type, up to 64.
  size_t alignment;
} ob_argument;

// The call succeeded.
#define OB_OK 0

// A handle is null, has been destroyed, or is of another type.
#define OB_BAD_HANDLE 1

// A pointer, size, constant or shape is wrong, or the arguments are of different devices.
#define OB_BAD_ARGUMENT 2

// There is no such memory left, even after releasing what was cached.
#define OB_OUT_OF_MEMORY 3

// There is no such device, allocation, kernel or variable.
#define OB_NOT_FOUND 4

// The image is damaged, does not compile, or is for another device.
#define OB_BAD_IMAGE 5

// The device cannot do this.
#define OB_UNSUPPORTED 6

// The call was made from a function that ob_stream_call queued.
#define OB_IN_CALLBACK 7

// This process was forked after its parent had used a device.
#define OB_FORKED 8

// The device has failed, as after a kernel's fault, and takes no more work.
#define OB_DEVICE_LOST 9

// Any other failure, such as one of the device's driver.
#define OB_FAILED 10

// The device's own memory, which the host must not touch.
#define OB_MEMORY_DEVICE 0

// Page-locked host memory, which kernels can use too.
#define OB_MEMORY_PINNED 1

// Memory that migrates between the host and the device, like CUDA's managed memory.
#define OB_MEMORY_SHARED 2

// From the host to the stream's device.
#define OB_TO_DEVICE 0

// From the stream's device to the host.
#define OB_TO_HOST 1

// Within a device, or between two. Memory that Outboard does not know is taken to be the stream's device's.
#define OB_ON_DEVICE 2

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The function and the cause of this thread's last failure, or "" if it has had none. The text lasts
// until the thread's next failure or its end. A call that succeeds does not change it.
const char *ob_last_error(void);

// Counts the devices. The GPUs come first, and the CPU devices last.
ob_status ob_device_count(size_t *count);

// Gives the device with this index, counted from 0. It is opened when it is first used.
ob_status ob_device_get(size_t index, ob_device **device);

// Gives the device with this UID.
ob_status ob_device_find(const char *uid, ob_device **device);

// Describes a device without opening it. `size` is sizeof *info.
ob_status ob_device_describe(ob_device *device, ob_device_info *info, size_t size);

// Opens `count` devices, and makes a context of them. A device has one heap, whichever contexts it is in.
ob_status ob_context_create(ob_device *const *devices, size_t count, ob_context **context);

// Undoes the context's pins, as ob_unpin does, and destroys it. Memory and streams are not affected.
ob_status ob_context_destroy(ob_context *context);

// Calls ob_stream_wait on every stream of the context's devices, and returns the first failure.
ob_status ob_context_wait(ob_context *context);

// Page-locks host memory for all the context's devices, or else for none, so that copies need no
// staging. Pins may nest, but not overlap in part. Undo each before the memory is freed.
ob_status ob_pin(ob_context *context, const void *host, size_t size);

// Waits for all streams, and undoes the context's newest pin that starts at `host`.
ob_status ob_unpin(ob_context *context, const void *host);

// Gives the address at which a device's kernels see a byte that the context has pinned.
ob_status ob_pinned_address(ob_context *context, ob_device *device, const void *host, void **address);

// Allocates memory, whose contents are undefined. `size` is not 0. `alignment` is a power of two, or
// 0 for the default: the largest power of two within the size, from 16 to 256.
ob_status ob_allocate(ob_device *device, ob_memory_kind kind, size_t size, size_t alignment, void **memory);

// Frees memory of any kind and device, also that from omp_target_alloc. It is not reused while work
// that has been started can touch it, even another library's. Few calls wait for that work.
ob_status ob_free(void *memory);

// Allocates device memory in a stream's order. It may be memory that the stream's earlier work is still
// using, so anything else must wait for that work before using it.
ob_status ob_allocate_async(ob_stream *stream, size_t size, size_t alignment, void **memory);

// Frees memory of the stream's device once the stream's work so far has completed. Nothing else may
// still be using it. ob_allocate_async on the same stream can reuse it at once.
ob_status ob_free_async(ob_stream *stream, void *memory);

// Describes the allocation that holds `address`. `size` is sizeof *info.
ob_status ob_memory_find(const void *address, ob_memory_info *info, size_t size);

// Gives the figures of a device's heap. `size` is sizeof *stats.
ob_status ob_heap_describe(ob_device *device, ob_memory_kind kind, ob_heap_stats *stats, size_t size);

// Gives a device's unused blocks back to the driver. It waits for the device if memory from ob_free is
// waiting for that.
ob_status ob_heap_trim(ob_device *device);

// Makes a stream. Its work is not ordered against other streams, OpenMP regions or CUDA's default stream.
ob_status ob_stream_create(ob_device *device, ob_stream **stream);

// Waits for a stream and destroys it. It is destroyed even if this returns a failure of its work.
ob_status ob_stream_destroy(ob_stream *stream);

// Waits for the stream's work so far, and returns its failure if it had one. Other threads can give the
// stream more work meanwhile.
ob_status ob_stream_wait(ob_stream *stream);

// Tells whether the stream's work so far has completed, without waiting.
ob_status ob_stream_query(ob_stream *stream, bool *done);

// Queues a call of `function` with `data`, on any thread. The stream's later work waits for its return.
ob_status ob_stream_call(ob_stream *stream, ob_host_function function, void *data);

// Gives the vendor's handle of a stream, for libraries such as cuBLAS: a CUstream, or an immediate
// ze_command_list_handle_t. It lasts until the stream is destroyed. A CPU device has none.
ob_status ob_stream_native(ob_stream *stream, void **native);

// Makes an event behind the stream's work so far. `flags` is 0 or OB_EVENT_TIMED.
ob_status ob_event_record(ob_stream *stream, uint32_t flags, ob_event **event);

// Destroys an event without waiting. Streams that follow it still do.
ob_status ob_event_destroy(ob_event *event);

// Waits until the work before the event has completed.
ob_status ob_event_wait(ob_event *event);

// Tells whether the work before the event has completed, without waiting.
ob_status ob_event_query(ob_event *event, bool *done);

// Waits for two timed events of one device, and gives the time between them: 0 if `end` came first.
ob_status ob_event_elapsed(ob_event *start, ob_event *end, uint64_t *nanoseconds);

// Holds back the stream's later work until the event has completed. The event may be of any device; if
// the driver cannot order the two devices, this call waits for it.
ob_status ob_stream_follow(ob_stream *stream, ob_event *event);

// Queues a copy. Both ranges must stay valid until it has completed, and must not overlap. A copy of
// pageable host memory, or between devices that cannot reach each other, may wait for the stream.
ob_status ob_copy(ob_stream *stream, ob_direction direction, void *to, const void *from, size_t size);

// The same for `rows` rows of `row_size` bytes. A pitch is the bytes from one row's start to the next's.
ob_status ob_copy_rows(ob_stream *stream,
                       ob_direction direction,
                       void *to,
                       size_t to_pitch,
                       const void *from,
                       size_t from_pitch,
                       size_t row_size,
                       size_t rows);

// Queues a fill of `size` bytes of the stream's device with a pattern, whose size must divide `size`.
// The pattern is read before this returns.
ob_status ob_fill(ob_stream *stream, void *to, const void *pattern, size_t pattern_size, size_t size);

// Queues a hint to move shared memory, with OB_TO_DEVICE or OB_TO_HOST. Other memory stays where it is.
ob_status ob_prefetch(ob_stream *stream, ob_direction direction, const void *memory, size_t size);

// Loads an image, and runs its constructors: PTX, a cubin or a fat binary on CUDA, SPIR-V on Level Zero,
// a shared object on a CPU device, or LLVM bitcode. The bytes are not needed after the call.
ob_status ob_program_load(ob_device *device, const void *image, size_t size, ob_program **program);

// Waits for all streams, runs the program's destructors and unloads it, with its kernels and variables.
ob_status ob_program_unload(ob_program *program);

// Gives the kernel with this name. The same name always gives the same handle.
ob_status ob_program_kernel(ob_program *program, const char *name, ob_kernel **kernel);

// Gives the device address and the size of the variable with this name.
ob_status ob_program_variable(ob_program *program, const char *name, void **address, size_t *size);

// Queues a kernel of the stream's device. The shape and the `count` arguments are read before this
// returns. A CPU device runs one thread, which gets a pointer to a structure of the arguments.
ob_status ob_launch(ob_stream *stream,
                    ob_kernel *kernel,
                    const ob_shape *shape,
                    const ob_argument *arguments,
                    size_t count);

// Gives the block size with which the device keeps the most threads of the kernel resident.
ob_status ob_kernel_best_block(ob_kernel *kernel, uint32_t shared_bytes, uint32_t *threads);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* OUTBOARD_H */
