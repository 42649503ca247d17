/* The Outboard core for firmware. Generated from targets/c/src by `targets/run header`.
 *
 * Compile against the header that came with the library: a later release may add constants, status
 * codes, and members at the end of any structure. */

#ifndef OUTBOARD_FIRMWARE_H
#define OUTBOARD_FIRMWARE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Copy to the device when it is first mapped, or in an update.
#define OUTBOARD_MAP_TO 1

// Copy back when it is last unmapped, or in an update.
#define OUTBOARD_MAP_FROM 2

// Copy whether or not it is the first or the last.
#define OUTBOARD_MAP_ALWAYS 4

// On exit, drop every reference.
#define OUTBOARD_MAP_DELETE 8

// It is an error if it is not mapped already.
#define OUTBOARD_MAP_PRESENT 16

// A pool is one of the three kinds of memory, or this: device memory for one operation.
#define OUTBOARD_SCRATCH 3

// Or this: device memory that is handed out zeroed.
#define OUTBOARD_ZEROED 4

// Or one of the further banks of device memory. `OUTBOARD_POOLS` in the environment of the
// library's build says how many of these eight pools exist: by default, the first five.
#define OUTBOARD_BANK_1 5

#define OUTBOARD_BANK_2 6

#define OUTBOARD_BANK_3 7

// Device memory, which the host cannot read.
#define OUTBOARD_DEVICE 0

// Page-locked host memory.
#define OUTBOARD_HOST 1

// Memory that migrates between the two.
#define OUTBOARD_SHARED 2

// A copy from host memory.
#define OUTBOARD_TO_DEVICE 0

// A copy to host memory.
#define OUTBOARD_TO_HOST 1

// A copy within the device.
#define OUTBOARD_ON_DEVICE 2

// One device. Any task may use it, but no interrupt handler.
//
// Every function refuses a null pointer, and trusts any other. Addresses of host memory must be
// valid until the work that names them has completed, and nothing may be freed or unpinned that
// work still uses.
typedef struct OutboardDevice OutboardDevice;

// `OUTBOARD_OK`, one of the negative codes, or a positive code that the driver returned.
typedef int32_t OutboardStatus;

// A kernel. The driver's `kernel` fills in all but `program`. For a kernel that is built into the
// device, the caller does, and leaves `program` 0.
typedef struct OutboardKernel {
  // The driver's handle.
  uint64_t handle;
  // The program that it belongs to.
  uint64_t program;
  // The most threads in a block.
  uint32_t max_threads;
  // The shared memory that it declares.
  uint32_t static_shared_bytes;
  // How many parameters it takes, or 0 if that is not known.
  uint32_t parameters;
} OutboardKernel;

// One run of a kernel.
typedef struct OutboardLaunch {
  struct OutboardKernel kernel;
  // Blocks, and threads of a block, by dimension. None is 0.
  uint32_t grid[3];
  uint32_t block[3];
  // Dynamic shared memory of a block.
  uint32_t shared_bytes;
  // One word for each parameter. A narrower parameter takes the low bytes.
  const uint64_t *arguments;
  size_t argument_count;
} OutboardLaunch;

// One device. Each function is given `context`, and keeps the contract of the Rust trait
// `outboard_core::driver::Driver`. Those from `open` on may be null. Set members by name and leave
// the rest zero: that is what keeps the behaviour when a later release adds one.
typedef struct OutboardDriver {
  void *context;
  // Bytes of device memory.
  uint64_t memory;
  // A power of two that divides the address of every allocation.
  uint64_t alignment;
  // The power of two in which memory is handed out, migrated and locked.
  uint64_t page_size;
  // Whether `allocate` takes `OUTBOARD_HOST`.
  bool has_host_memory;
  // Whether `allocate` takes `OUTBOARD_SHARED`.
  bool has_shared_memory;
  OutboardStatus (*allocate)(void *context, uint32_t kind, uint64_t size, uint64_t *address);
  OutboardStatus (*free)(void *context, uint32_t kind, uint64_t address);
  OutboardStatus (*create_queue)(void *context, uint64_t *queue);
  OutboardStatus (*destroy_queue)(void *context, uint64_t queue);
  OutboardStatus (*copy)(void *context,
                         uint64_t queue,
                         uint32_t direction,
                         uint64_t to,
                         uint64_t from,
                         uint64_t len);
  // Says whether all work given to the queue has completed.
  OutboardStatus (*query)(void *context, uint64_t queue, bool *done);
  OutboardStatus (*open)(void *context);
  OutboardStatus (*close)(void *context);
  // If null, `query` is polled, and a queue whose `query` failed must be idle.
  OutboardStatus (*wait)(void *context, uint64_t queue);
  // Give both of these or neither.
  OutboardStatus (*lock_pages)(void *context, uint64_t host, uint64_t len, uint64_t *device);
  OutboardStatus (*unlock_pages)(void *context, uint64_t host, uint64_t len);
  // Give both of these or neither. The core pools the events; the program records them itself.
  OutboardStatus (*create_event)(void *context, uint64_t *event);
  OutboardStatus (*destroy_event)(void *context, uint64_t event);
  // Starts the queue's work without waiting, if `copy` and the like do not.
  OutboardStatus (*flush)(void *context, uint64_t queue);
  // Queues a fill with a pattern of 1, 2 or 4 bytes. If null, the core copies instead.
  OutboardStatus (*fill)(void *context,
                         uint64_t queue,
                         uint64_t address,
                         const uint8_t *pattern,
                         size_t pattern_len,
                         uint64_t len);
  // The device's lock, which is held only for bookkeeping: never across a wait or another function
  // of this table. It is not taken twice. `unlock` is given what `lock` returned, such as the old
  // interrupt mask. Give these two and `yield`, or none of them. Tasks of different priority need
  // them, and so does a processor without compare-and-swap.
  size_t (*lock)(void *context);
  void (*unlock)(void *context, size_t state);
  // Called while a task waits for another task, or polls the device. It must let tasks of lower
  // priority run, as by sleeping for a tick.
  void (*yield)(void *context);
  // A clock, which may wrap. With it, every wait polls and yields in place of calling `wait`, and
  // gives up after `timeout_ms`. It needs `abort`.
  uint32_t (*milliseconds)(void *context);
  // Stops all work at once: when it returns, the device touches no more memory.
  void (*abort)(void *context);
  // 0 means 10 seconds, and `UINT32_MAX` never.
  uint32_t timeout_ms;
  // Set this if the processor has no data cache, or the device sees what is in it. Otherwise give
  // `cache_line`, `clean` and `invalidate`. On bare metal, a table that says neither is refused.
  bool is_coherent;
  // The bytes of a line of the data cache: a power of two, up to 128.
  uint32_t cache_line;
  // Writes whole lines back to memory.
  OutboardStatus (*clean)(void *context, uint64_t host, uint64_t len);
  // Drops whole lines from the cache.
  OutboardStatus (*invalidate)(void *context, uint64_t host, uint64_t len);
  // The most bytes of one copy or fill, or 0 for no limit.
  uint64_t max_transfer;
  // A power of two, up to 128, that must divide the addresses and length of each copy and fill.
  // 0 means 1.
  uint64_t transfer_alignment;
  // The bytes of banks 1 to 3 of device memory, or 0 for one that is absent. `memory` is bank 0.
  uint64_t banks[3];
  // Allocates in bank 1, 2 or 3. The block is freed as `OUTBOARD_DEVICE` memory.
  OutboardStatus (*allocate_in_bank)(void *context, uint32_t bank, uint64_t size, uint64_t *address);
  // Loads an image. Give `load`, `unload` and `kernel`, or none of them.
  OutboardStatus (*load)(void *context, const void *image, size_t len, uint64_t *module);
  OutboardStatus (*unload)(void *context, uint64_t module);
  // Finds a kernel, or returns `OUTBOARD_NOT_FOUND`.
  OutboardStatus (*kernel)(void *context,
                           uint64_t module,
                           const char *name,
                           struct OutboardKernel *kernel);
  // Finds a variable, or returns `OUTBOARD_NOT_FOUND`.
  OutboardStatus (*global)(void *context,
                           uint64_t module,
                           const char *name,
                           uint64_t *address,
                           uint64_t *len);
  // Queues a kernel whose shape is within the limits. It reads the arguments before it returns.
  OutboardStatus (*launch)(void *context, uint64_t queue, const struct OutboardLaunch *launch);
  // The most blocks of a grid, and threads of a block, in each dimension. 0 means 1.
  uint32_t max_grid[3];
  uint32_t max_block[3];
  // The most threads of a block in all. 0 means 1.
  uint32_t max_block_threads;
  // The most shared memory of a block.
  uint32_t max_shared_bytes;
} OutboardDriver;

// An event with a handle, which does not come to name a later loan of the event. It may be copied.
typedef struct OutboardLoan {
  // The driver's handle.
  uint64_t event;
  uint64_t handle;
} OutboardLoan;

// Host memory, and the `OUTBOARD_MAP_` flags for it.
typedef struct OutboardMap {
  uint64_t host;
  uint64_t len;
  uint16_t flags;
} OutboardMap;

// An allocation with a handle. Unlike an address, the handle does not come to name the memory's
// next owner, so a second free is refused. It may be copied.
typedef struct OutboardBuffer {
  uint64_t address;
  uint64_t handle;
} OutboardBuffer;

// A live allocation.
typedef struct OutboardAllocation {
  uint64_t address;
  uint64_t size;
  uint32_t pool;
} OutboardAllocation;

// The figures of one pool.
typedef struct OutboardStats {
  // Bytes that live allocations asked for.
  uint64_t requested;
  // Bytes that they take, after rounding, and the most that has been.
  uint64_t in_use;
  uint64_t peak;
  // Bytes held from the driver, and the most that has been.
  uint64_t reserved;
  uint64_t peak_reserved;
  // Bytes in blocks that hold no allocation.
  uint64_t cached;
  // Allocations in pooled blocks, in blocks of their own, and that needed a new block.
  uint64_t pooled;
  uint64_t direct;
  uint64_t misses;
} OutboardStats;

// The sole right to give work to a queue, from `outboard_lease` until `outboard_release`.
// It must not be copied.
typedef struct OutboardLease {
  // The driver's handle, for work that the program gives the queue itself.
  uint64_t queue;
  // Says whether `opaque` holds a lease, so that a second release is refused.
  uint64_t seal;
  uint64_t opaque[16];
} OutboardLease;

// What `outboard_test_driver` needs. Its functions are given the table's `context`.
typedef struct OutboardTest {
  // At least 16 KiB of host memory that the device's DMA can reach.
  void *memory;
  size_t size;
  // A clock, which may wrap.
  uint32_t (*milliseconds)(void *context);
  // Prints a piece of the report, which has a line for each check. The text does not end in a
  // zero byte. It may be null.
  void (*write)(void *context, const char *text, size_t len);
  // An image with the suite's kernels, or null to skip the checks of programs.
  const void *image;
  size_t image_len;
  // How many checks ended each way. The suite sets these.
  uint32_t passed;
  uint32_t skipped;
  uint32_t failed;
} OutboardTest;

#define OUTBOARD_OK 0

// From a driver, this makes the core release what it has cached and try again.
#define OUTBOARD_OUT_OF_MEMORY -1

// From a driver, this refuses all new work until `outboard_shut_down`.
#define OUTBOARD_DEVICE_LOST -2

#define OUTBOARD_UNSUPPORTED -3

#define OUTBOARD_STORAGE_FULL -4

#define OUTBOARD_BAD_ARGUMENT -5

#define OUTBOARD_BAD_SIZE -6

#define OUTBOARD_BAD_ALIGNMENT -7

#define OUTBOARD_NOT_ALLOCATED -8

#define OUTBOARD_INTERIOR -9

#define OUTBOARD_WRONG_KIND -10

#define OUTBOARD_NOT_YOURS -11

#define OUTBOARD_OUT_OF_BOUNDS -12

#define OUTBOARD_OVERLAP -13

#define OUTBOARD_NOT_PINNED -14

#define OUTBOARD_NOT_PRESENT -15

#define OUTBOARD_IN_USE -16

// From a driver's `kernel` or `global`, this says that the program has none of that name.
#define OUTBOARD_NOT_FOUND -17

#define OUTBOARD_BAD_LAUNCH -18

#define OUTBOARD_STALE -19

// The device's work was aborted, and the device is lost until `outboard_reset`.
#define OUTBOARD_TIMED_OUT -20

#define OUTBOARD_NEEDS_LOCK -21

#define OUTBOARD_UNKNOWN_CACHE -22

#define OUTBOARD_TEST_FAILED -23

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The bytes of storage with which `tasks` tasks, up to 32, can be in `outboard_map_` calls at
// once. More tasks than that take turns, and with 0 those calls are refused. The size depends on
// the settings in the environment of the library's build.
size_t outboard_storage_size_for(uint32_t tasks);

// The same for one task.
size_t outboard_storage_size(void);

// Makes a device in `storage`, which is aligned to 8 bytes and stays where it is. The table is
// copied, and the driver is not called until the device is first used. Each queue packs small
// copies in `staging_bytes` of `OUTBOARD_HOST` memory; 0 turns that off.
OutboardStatus outboard_init(void *storage,
                             size_t size,
                             const struct OutboardDriver *driver,
                             uint32_t staging_bytes,
                             struct OutboardDevice **device);

// Releases everything on the device and closes it, and then reports the first failure. The next
// use opens it again; or the storage may be put to other use. No other task may be using it. It
// is refused while a queue is leased.
OutboardStatus outboard_shut_down(const struct OutboardDevice *device);

// Like `outboard_shut_down`, but it also takes back leased queues and taken events, and stops
// their work. Use it after a timeout, or after deleting a task that held a lease. No task may
// be in a call for the device. Leases, buffers and programs from before are then stale.
OutboardStatus outboard_reset(const struct OutboardDevice *device);

// Takes one of the driver's events from the pool.
OutboardStatus outboard_take_event(const struct OutboardDevice *device, uint64_t *event);

// Returns an event that `outboard_take_event` gave. One that is not lent is `OUTBOARD_STALE`.
OutboardStatus outboard_give_event(const struct OutboardDevice *device, uint64_t event);

// Like `outboard_take_event`, but also gives a handle.
OutboardStatus outboard_borrow_event(const struct OutboardDevice *device,
                                     struct OutboardLoan *loan);

// Ends a loan. One that has ended is `OUTBOARD_STALE`, even if its event has a new borrower.
OutboardStatus outboard_return_event(const struct OutboardDevice *device,
                                     const struct OutboardLoan *loan);

// Maps the ranges, or counts another reference, and waits for the copies.
OutboardStatus outboard_map_enter(const struct OutboardDevice *device,
                                  const struct OutboardMap *maps,
                                  size_t count);

// Drops a reference to each range, and waits for the copies.
OutboardStatus outboard_map_exit(const struct OutboardDevice *device,
                                 const struct OutboardMap *maps,
                                 size_t count);

// Copies the ranges that are mapped, and waits.
OutboardStatus outboard_map_update(const struct OutboardDevice *device,
                                   const struct OutboardMap *maps,
                                   size_t count);

// Gives the device address of a mapped host address.
OutboardStatus outboard_translate(const struct OutboardDevice *device,
                                  uint64_t host,
                                  uint64_t *address);

// Sets a pool's largest pooled size (0 turns pooling off), the size of the blocks that allocations
// share, and the most bytes that it keeps in empty blocks.
OutboardStatus outboard_configure(const struct OutboardDevice *device,
                                  uint32_t pool,
                                  uint64_t largest_pooled,
                                  uint64_t block_capacity,
                                  uint64_t cache_cap);

// Allocates. `alignment` is a power of two, or 0 for what the size could need.
OutboardStatus outboard_allocate(const struct OutboardDevice *device,
                                 uint32_t pool,
                                 uint64_t size,
                                 uint64_t alignment,
                                 uint64_t *address);

// Like `outboard_allocate`, but also gives a handle.
OutboardStatus outboard_allocate_buffer(const struct OutboardDevice *device,
                                        uint32_t pool,
                                        uint64_t size,
                                        uint64_t alignment,
                                        struct OutboardBuffer *buffer);

// Frees a buffer, or returns `OUTBOARD_STALE` if it was freed already.
OutboardStatus outboard_free_buffer(const struct OutboardDevice *device,
                                    const struct OutboardBuffer *buffer);

// Frees the allocation that starts at `address`, if it is of the same kind of memory as `pool`.
OutboardStatus outboard_free(const struct OutboardDevice *device, uint32_t pool, uint64_t address);

// Gives every cached block back to the driver.
OutboardStatus outboard_trim(const struct OutboardDevice *device);

// Finds the allocation that holds `address`.
OutboardStatus outboard_find(const struct OutboardDevice *device,
                             uint64_t address,
                             struct OutboardAllocation *allocation);

// Reads a pool's figures.
OutboardStatus outboard_stats(const struct OutboardDevice *device,
                              uint32_t pool,
                              struct OutboardStats *stats);

// Takes a reference to a page-locked range, and gives the address at which the device sees it.
OutboardStatus outboard_pin(const struct OutboardDevice *device,
                            uint64_t host,
                            uint64_t len,
                            uint64_t *address);

// Drops a reference to the pinned range that holds `host`.
OutboardStatus outboard_unpin(const struct OutboardDevice *device, uint64_t host);

// Loads an image, which is trusted, and gives the program's number. No number is 0 or used twice.
OutboardStatus outboard_load(const struct OutboardDevice *device,
                             const void *image,
                             size_t len,
                             uint64_t *program);

// Unloads a program that no work uses.
OutboardStatus outboard_unload(const struct OutboardDevice *device, uint64_t program);

// Finds a kernel of a program.
OutboardStatus outboard_kernel(const struct OutboardDevice *device,
                               uint64_t program,
                               const char *name,
                               struct OutboardKernel *kernel);

// Finds a variable of a program.
OutboardStatus outboard_global(const struct OutboardDevice *device,
                               uint64_t program,
                               const char *name,
                               uint64_t *address,
                               uint64_t *len);

// Checks a launch against the limits of the device and of the kernel, and runs it: behind the
// queue's work, or at once, with a wait, if `lease` is null.
OutboardStatus outboard_launch(const struct OutboardDevice *device,
                               struct OutboardLease *lease,
                               const struct OutboardLaunch *launch);

// Leases a queue, making one if none is idle.
OutboardStatus outboard_lease(const struct OutboardDevice *device, struct OutboardLease *lease);

// Waits for the queue's work and ends the lease, which it does even if the work failed.
OutboardStatus outboard_release(const struct OutboardDevice *device, struct OutboardLease *lease);

// Waits for the queue's work, which releases the frees that are deferred on it.
OutboardStatus outboard_wait(const struct OutboardDevice *device, struct OutboardLease *lease);

// Like `outboard_wait`, with a timeout of its own. The table must have a clock.
OutboardStatus outboard_wait_timeout(const struct OutboardDevice *device,
                                     struct OutboardLease *lease,
                                     uint32_t milliseconds);

// Says whether the queue's work has completed. If so, this is as good as a wait.
OutboardStatus outboard_poll(const struct OutboardDevice *device,
                             struct OutboardLease *lease,
                             bool *done);

// Copies: behind the queue's work, or at once, with a wait, if `lease` is null.
OutboardStatus outboard_copy(const struct OutboardDevice *device,
                             struct OutboardLease *lease,
                             uint32_t direction,
                             uint64_t to,
                             uint64_t from,
                             uint64_t len);

// Like `outboard_free`, but the memory is reused only after the queue's work so far.
OutboardStatus outboard_free_after(const struct OutboardDevice *device,
                                   struct OutboardLease *lease,
                                   uint32_t pool,
                                   uint64_t address);

// What a status means, as a string that lasts for ever.
const char *outboard_status_text(OutboardStatus status);

// Checks a driver against the contract, on the machine that this runs on. No device may be using
// the driver meanwhile. Returns `OUTBOARD_TEST_FAILED` if any check fails. Events are not checked.
OutboardStatus outboard_test_driver(const struct OutboardDriver *driver, struct OutboardTest *test);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* OUTBOARD_FIRMWARE_H */
