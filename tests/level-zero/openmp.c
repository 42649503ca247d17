// An OpenMP program for spirv64-intel, as clang compiles and wraps it.
#include <dlfcn.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

// Prints the test driver's calls since the last time, each behind the name of the step that made it.
static void calls_of(const char *step) {
    void *driver = dlopen(getenv("OUTBOARD_TEST_ZE_DRIVER"), RTLD_LAZY | RTLD_NOLOAD);
    char *trace = ((char *(*)(void))dlsym(driver, "ze_test_take_trace"))();
    for (char *call = strtok(trace, "\n"); call; call = strtok(NULL, "\n"))
        printf("%s: %s\n", step, call);
    free(trace);
    dlclose(driver);
}

static void churn(const char *step, void *(*allocate)(size_t, int), void (*release)(void *, int), size_t size) {
    for (int round = 0; round < 3; round++)
        release(allocate(size, 0), 0);
    calls_of(step);
}

static int wrong_after_copies(const char *step, size_t size) {
    unsigned char *bytes = malloc(size);
    int wrong = 0;
    for (size_t i = 0; i < size; i++)
        bytes[i] = i % 251;
#pragma omp target enter data map(to : bytes[0 : size]) device(0)
    calls_of("upload");
    memset(bytes, 0, size);
#pragma omp target exit data map(from : bytes[0 : size]) device(0)
    for (size_t i = 0; i < size; i++)
        wrong += bytes[i] != i % 251;
    free(bytes);
    calls_of(step);
    return wrong;
}

static int wrong_with_advice(const char *step, omp_memspace_handle_t kind, int preferred) {
    omp_alloctrait_t trait = {omp_atk_preferred_device, preferred};
    omp_allocator_handle_t allocator = omp_init_allocator(omp_get_device_and_host_memspace(0, kind), preferred >= 0, &trait);
    void *memory = omp_alloc(1000, allocator);
    omp_free(memory, allocator);
    omp_destroy_allocator(allocator);
    calls_of(step);
    return !memory;
}

void *llvm_omp_target_alloc_shared(size_t, int), llvm_omp_target_free_shared(void *, int);

// What the settings and the allocators change, on the discrete GPU.
static int wrong_in_steps(void) {
    churn("small", omp_target_alloc, omp_target_free, 1000);
    churn("large", omp_target_alloc, omp_target_free, 6 << 20);
    churn("shared", llvm_omp_target_alloc_shared, llvm_omp_target_free_shared, 1000);
    int wrong = wrong_after_copies("short download", 3000) + wrong_after_copies("long download", 3 << 20) + wrong_on(0);
    calls_of("regions");
    omp_free(omp_calloc(250, 4, llvm_omp_target_device_mem_alloc), llvm_omp_target_device_mem_alloc);
    calls_of("calloc");
    wrong += wrong_with_advice("no advice", omp_default_mem_space, -1);
    wrong += wrong_with_advice("constant", omp_const_mem_space, -1);
    wrong += wrong_with_advice("on the device", omp_default_mem_space, 0);
    return wrong + wrong_with_advice("on the host", omp_default_mem_space, omp_get_initial_device());
}

int main(int argc, char **argv) {
    int devices = omp_get_num_devices(), wrong = 0;
    if (argc > 1)
        wrong = wrong_in_steps();
    else
        for (int device = 0; device < devices; device++)
            wrong += wrong_on(device) + handles_lent(device);
    // At a plain exit the runtime leaves its memory to the system, which the leak checker would count.
    wrong += omp_pause_resource_all(omp_pause_hard) != 0;
    printf("%d devices, %d wrong\n", devices, wrong);
    return devices == 0 || wrong != 0;
}
