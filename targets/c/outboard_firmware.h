/* The Outboard core for firmware. Generated from targets/c/src by `targets/run header`.
 *
 * Compile against the header that came with the library: a later release may add constants, status
 * codes, and members at the end of any structure. */

#ifndef OUTBOARD_FIRMWARE_H
#define OUTBOARD_FIRMWARE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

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

// One device, behind spin locks: any thread may use it, but no interrupt handler.
//
// Every function refuses a null pointer, and trusts any other. Addresses of host memory must be
// valid until the work that names them has completed, and nothing may be freed or unpinned that
// work still uses.
typedef struct OutboardDevice OutboardDevice;

// `OUTBOARD_OK`, one of the negative codes, or a positive code that the driver returned.
typedef int32_t OutboardStatus;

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
} OutboardDriver;

// Host memory, and the `OUTBOARD_MAP_` flags for it.
typedef struct OutboardMap {
  uint64_t host;
  uint64_t len;
  uint16_t flags;
} OutboardMap;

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

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The bytes that `outboard_init` needs. They depend on `OUTBOARD_MANY` and `OUTBOARD_FEW` in the
// environment of the library's build.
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
// use opens it again; or the storage may be put to other use. No other thread may be using it.
OutboardStatus outboard_shut_down(const struct OutboardDevice *device);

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

// Leases a queue, making one if none is idle.
OutboardStatus outboard_lease(const struct OutboardDevice *device, struct OutboardLease *lease);

// Waits for the queue's work and ends the lease, which it does even if the work failed.
OutboardStatus outboard_release(const struct OutboardDevice *device, struct OutboardLease *lease);

// Waits for the queue's work, which releases the frees that are deferred on it.
OutboardStatus outboard_wait(const struct OutboardDevice *device, struct OutboardLease *lease);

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

// Takes one of the driver's events from the pool.
OutboardStatus outboard_take_event(const struct OutboardDevice *device, uint64_t *event);

// Returns an event that `outboard_take_event` gave.
OutboardStatus outboard_give_event(const struct OutboardDevice *device, uint64_t event);

// What a status means, as a string that lasts for ever.
const char *outboard_status_text(OutboardStatus status);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* OUTBOARD_FIRMWARE_H */
