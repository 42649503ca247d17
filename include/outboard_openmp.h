/* Outboard's routines for OpenMP programs that the <omp.h> of clang 19 or 22 does not declare.
   The names are libomptarget's. <outboard.h> includes this file where there is such a header.

   `device` is an OpenMP device number. A routine that fails prints the cause. */
#ifndef OUTBOARD_OPENMP_H
#define OUTBOARD_OPENMP_H

#include <omp.h>
#include <stddef.h>

/* Programs that are built by GCC need only their own <omp.h>. */
#ifdef KMP_VERSION_MAJOR

#ifdef __cplusplus
extern "C" {
#endif

/* Pooled memory: the device's own, page-locked host memory, or memory that migrates between the two.
   The result is null on failure, and for a size of 0. Free it with the routine of the same kind. */
void *llvm_omp_target_alloc_device(size_t size, int device);
void *llvm_omp_target_alloc_host(size_t size, int device);
void *llvm_omp_target_alloc_shared(size_t size, int device);
void llvm_omp_target_free_device(void *memory, int device);
void llvm_omp_target_free_host(void *memory, int device);
void llvm_omp_target_free_shared(void *memory, int device);

/* Page-locks host memory, so that copies need no staging. Returns the address that kernels have for
   it, or null on failure. Locks nest; undo each before the memory is freed. */
void *llvm_omp_target_lock_mem(void *host, size_t size, int device);
void llvm_omp_target_unlock_mem(void *host, int device);

/* A name for a device that is the same in every process, or null if there is no such device; and the
   device with a name, or -2. */
const char *omp_get_uid_from_device(int device);
int omp_get_device_from_uid(const char *uid);

/* The most bytes that a team can have to itself. `access` is ignored. clang 23 declares it, with a
   type of its own for `access`. */
#if !defined __clang__ || __clang_major__ < 23
size_t omp_get_gprivate_limit(int device, int access);
#endif

/* Has `callback` called when the object's work is next waited for. Returns an omp_interop_rc_t. */
int ompx_interop_add_completion_callback(omp_interop_t interop, void (*callback)(omp_interop_t, void *), void *data);

#ifdef __cplusplus
}
#endif

#endif
#endif
