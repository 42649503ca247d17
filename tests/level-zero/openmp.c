// An OpenMP program for spirv64-intel, as clang compiles and wraps it.
#include <omp.h>
#include <stdio.h>

#ifdef __SPIRV__
// No OpenMP device runtime is packaged for SPIR-V. These two are all that a region without
// parallel constructs calls: one thread goes on, and the others leave.
#pragma omp begin declare target device_type(nohost)
int __kmpc_target_init(void *kernel, void *launch) {
    return __builtin_spirv_local_invocation_id(0) == 0 ? -1 : 0;
}
void __kmpc_target_deinit(void) {}
#pragma omp end declare target
// The block is larger than one thread only if the runtime has read the kernel's environment.
#define ON_SPIRV (__builtin_spirv_workgroup_size(0) > 1)
#else
#define ON_SPIRV 0
#endif

int offset = 5;
#pragma omp declare target(offset)

enum { COUNT = 200 };

static int wrong_on(int device) {
    int numbers[COUNT], factor = 3 + device, ran_on_spirv = 0, wrong = 0;
    offset = 7 + device;
#pragma omp target update to(offset) device(device)
#pragma omp target data map(from : numbers) device(device)
    {
#pragma omp target map(from : ran_on_spirv) device(device)
        {
            for (int i = 0; i < COUNT; i++)
                numbers[i] = i * factor + offset;
            offset = -1;
            ran_on_spirv = ON_SPIRV;
        }
#pragma omp target device(device)
        for (int i = 0; i < COUNT; i++)
            numbers[i] += 1000 * i;
    }
    for (int i = 0; i < COUNT; i++)
        wrong += numbers[i] != i * factor + 7 + device + 1000 * i;
    wrong += offset != 7 + device;
#pragma omp target update from(offset) device(device)
    return wrong + (offset != -1) + !ran_on_spirv;
}

// Level Zero cannot wait for a whole device, so a free knows only of Outboard's queues. That is enough
// as long as no other library gets the context, which is the only one where the memory is valid.
static int handles_lent(int device) {
    omp_interop_t object = omp_interop_none;
#pragma omp interop init(targetsync : object) device(device)
    int wrong = object == omp_interop_none || omp_get_interop_ptr(object, omp_ipr_device_context, NULL) ||
                omp_get_interop_ptr(object, omp_ipr_targetsync, NULL);
#pragma omp interop destroy(object) device(device)
    return wrong;
}

int main(void) {
    int devices = omp_get_num_devices(), wrong = 0;
    for (int device = 0; device < devices; device++)
        wrong += wrong_on(device) + handles_lent(device);
    // At a plain exit the runtime leaves its memory to the system, which the leak checker would count.
    wrong += omp_pause_resource_all(omp_pause_hard) != 0;
    printf("%d devices, %d wrong\n", devices, wrong);
    return devices == 0 || wrong != 0;
}
