/* What only GCC 13 and later make. Debian 12 has no such compiler, so the image is put together here,
   and the kernel plays the part of the device's libgomp. */
#include "cases.h"
#include <openacc.h>

void GOMP_offload_register_ver(unsigned version, const void *host_table, int type, const void *image);
void GOMP_offload_unregister_ver(unsigned version, const void *host_table, int type, const void *image);
void GOMP_target_ext(int device, void (*region)(void *), size_t count, void **addresses, size_t *sizes, unsigned short *kinds,
                     unsigned flags, void **depend, void **arguments);

#define VERSION ((LIBGOMP == 13 ? 2 : 3) << 16 | 1)
enum { NVIDIA_PTX = 5, REVERSE_OFFLOAD = 0x80, TO_AND_FROM_INT = 0x203 };
/* Addresses on the device, as the tables in the PTX give them. */
enum { ON_HOST_ADDRESS = 0x1234, CALLED_ADDRESS = 0x5678 };

struct letter { uint64_t function, count; void *addresses, *sizes, *kinds; int device; };
static struct { void *address; size_t size; unsigned short kind; int value; } *frame;
static int host_calls;

static void called(void) {}

static void on_host(void *arguments) {
  int *value = *(int **)arguments;
  MUST(value != &frame->value);
  /* The host's part may use the device while the kernel waits. */
  int *spare = omp_target_alloc(sizeof *value, 0);
  MUST(!omp_target_memcpy(spare, value, sizeof *value, 0, 0, 0, HOST));
  omp_target_free(spare, 0);
  *value *= 2, host_calls++;
}

static void kernel(void *unused) {
  struct letter *letter = *(struct letter **)mock_variable("__gomp_rev_offload_var");
  for (int round = 0; letter && round < 5; round++) {
    *letter = (struct letter){0, 1, &frame->address, &frame->size, &frame->kind, 0};
    frame->address = &frame->value, frame->size = sizeof(int), frame->kind = TO_AND_FROM_INT, frame->value++;
    __atomic_store_n(&letter->function, ON_HOST_ADDRESS, __ATOMIC_RELEASE);
    while (__atomic_load_n(&letter->function, __ATOMIC_ACQUIRE)) usleep(50);
  }
}

static const char CODE[] = ".entry kernel .entry on_host$nohost\n"
                           ".visible .global .align 8 .u64 __gomp_rev_offload_var[1];\n"
                           ".visible .global .align 8 .u64 __gomp_indirect_addr_map[1];\n";
/* libgomp cannot load a second image that has this, even after it has unloaded the first. */
#define SETTINGS ".visible .global .align 4 .u32 __gomp_additional_icvs[4];\n"
#define FUNCTIONS ".visible .global .align 8 .u64 $offload_func_table[2] = {0,0x1234};\n"
#define TABLES FUNCTIONS ".visible .global .align 8 .u64 $offload_ind_func_table[1] = {0x5678};\n"

enum { MOST_INDIRECT = 200 };
static void *functions[] = {kernel, on_host}, *indirect[MOST_INDIRECT] = {called};
static void *host_table[] = {functions, functions + 2, NULL, NULL, indirect, indirect + 1};
static struct { const char *text; size_t size; } objects[2] = {{CODE, sizeof CODE}};
static struct { const char *name; short dimensions[3]; } kernels[] = {{"kernel"}, {"on_host$nohost"}};
static struct {
  uintptr_t requires;
  void *objects; unsigned object_count;
  void *variables; unsigned variable_count;
  void *kernels; unsigned kernel_count, indirect_count;
} image = {0, objects, 2, NULL, 0, kernels, 2, 1};

static void register_image(unsigned version, uintptr_t requires, const char *tables) {
  image.requires = requires, objects[1].text = tables, objects[1].size = strlen(tables) + 1;
  GOMP_offload_register_ver(version, host_table, NVIDIA_PTX, &image);
}
static void unregister_image(void) { GOMP_offload_unregister_ver(VERSION, host_table, NVIDIA_PTX, &image); }
static void load_on(int device) { omp_target_free(omp_target_alloc(8, device), device); }

static void a_kernel_runs_regions_on_the_host(void) {
  register_image(VERSION, REVERSE_OFFLOAD, TABLES SETTINGS);
  frame = memset(omp_target_alloc(sizeof *frame, 0), 0, sizeof *frame);
  GOMP_target_ext(0, kernel, 0, NULL, NULL, NULL, 0, NULL, (void *[]){NULL});
  CHECK(host_calls == 5 && frame->value == 62 && mock.shared_bytes == (LIBGOMP >= 14 ? 100 : 0), "%d calls made %d", host_calls, frame->value);
}

static void an_image_gets_its_settings(void) {
  register_image(VERSION, 0, TABLES SETTINGS), load_on(1);
  MUST(*(int *)mock_variable("__gomp_additional_icvs") == 1);
}

static void an_image_gets_a_list_of_indirect_functions(void) {
  register_image(VERSION, 0, TABLES), load_on(1);
  uint64_t *map = *(uint64_t **)mock_variable("__gomp_indirect_addr_map");
  MUST(map[0] == (uintptr_t)called && map[1] == CALLED_ADDRESS && !map[2]);
}

/* Searches as the device library of GCC 16 does, and gives 0 for a function that is not listed. */
static uint64_t on_device(uint64_t host) {
  static const uint32_t sizes[] = {7, 13, 31, 61, 127, 251, 509, 1021};
  struct { uint64_t size, count, deleted; uint32_t size_index, unused; uint64_t slots[][2]; } *table =
      *(void **)mock_variable("__gomp_indirect_addr_hmap");
  uint32_t hash = host ^ host >> 32, size = sizes[table->size_index], at = hash % size;
  MUST(table->size == size && (uintptr_t)table % 16 == 0);
  while (table->slots[at][0] && table->slots[at][0] != host) at = (at + 1 + hash % (size - 2)) % size;
  return table->slots[at][1];
}

static void an_image_gets_a_hash_table_of_indirect_functions(void) {
  static char text[4000];
  uint64_t seed = 1;
  for (int count = 1; count <= MOST_INDIRECT; count += 1 + count / 3) {
    int used = sprintf(text, FUNCTIONS ".visible .global .align 8 .u64 __gomp_indirect_addr_hmap[1];\n"
                                       ".visible .global .align 8 .u64 $offload_ind_func_table[%d] = {", count);
    for (int i = 0; i < count; i++) {
      indirect[i] = (void *)((uint64_t)rnd(&seed, 1 << 15) << 32 | rnd(&seed, 1 << 20) << 12 | 16 * (i + 1));
      used += sprintf(text + used, "%d%s", 1000 + i, i + 1 < count ? "," : "};\n");
    }
    host_table[5] = indirect + count, image.indirect_count = count;
    register_image(VERSION, 0, text), load_on(0);
    for (int i = 0; i < count; i++) MUST(on_device((uintptr_t)indirect[i]) == 1000 + i && !on_device((uintptr_t)indirect[i] + 1));
    unregister_image();
  }
}

/* Constructors and destructors. STACK says whether the image is an OpenMP one. */

static int constructed, destructed;
static void construct(void *stack) {
  MUST(!stack == !getenv("STACK") && *(uint64_t *)mock_variable("__gomp_indirect_addr_map"));
  constructed++;
}
static void destruct(void *stack) {
  MUST(!stack == !getenv("STACK"));
  destructed++;
}
static void register_with_constructors(void) {
  mock.constructors = construct, mock.destructors = destruct;
  register_image(VERSION, 0, getenv("STACK") ? TABLES ".entry __do_global_ctors__entry__mgomp .entry __do_global_dtors__entry__mgomp\n"
                                             : TABLES ".entry __do_global_ctors__entry .entry __do_global_dtors__entry\n");
}

static void check_the_last_destructors(void) { MUST(constructed == 4 && destructed == 4); }
static void constructors_and_destructors_run_once_for_each_load(void) {
  atexit(check_the_last_destructors);
  register_with_constructors(), load_on(0), load_on(0);
  MUST(constructed == 1 && !destructed);
  unregister_image();
  MUST(destructed == 1);
  register_with_constructors(), acc_shutdown(acc_device_nvidia);
  MUST(constructed == 2 && destructed == 2 && !mock.objects);
  load_on(0), load_on(1);
  MUST(constructed == 4 && destructed == 2);
}
static void fault_in_a_constructor(void) { mock.fault = 700, register_with_constructors(), load_on(0); }
static void fault_in_a_destructor(void) { register_with_constructors(), load_on(0), mock.fault = 700; }

/* REQUIRES is the program's mask. If a GPU is offered, its kernel must be given the host's own memory. */
static int *given;
static void note_argument(void *arguments) { given = *(int **)arguments; }
static void say_devices_with_shared_memory(void) {
  int value = 0;
  functions[0] = note_argument;
  register_image(VERSION, strtol(getenv("REQUIRES"), NULL, 0), TABLES);
  GOMP_target_ext(0, note_argument, 1, (void *[]){&value}, (size_t[]){sizeof value}, (unsigned short[]){TO_AND_FROM_INT}, 0, NULL, (void *[]){NULL});
  MUST(given == &value);
  printf("%d devices, %ld launches\n", omp_get_num_devices(), mock.launches);
}
static void unknown_layout(void) { register_image(VERSION + 1, 0, TABLES), omp_target_alloc(8, 0); }
static void bad_ptx(void) { register_image(VERSION, 0, "no_such_instruction;"), omp_target_alloc(8, 0); }

CASES(CASE(a_kernel_runs_regions_on_the_host), CASE(an_image_gets_its_settings), CASE(an_image_gets_a_list_of_indirect_functions),
      CASE(an_image_gets_a_hash_table_of_indirect_functions), CASE(constructors_and_destructors_run_once_for_each_load),
      CASE(fault_in_a_constructor), CASE(fault_in_a_destructor), CASE(say_devices_with_shared_memory),
      CASE(unknown_layout), CASE(bad_ptx))
