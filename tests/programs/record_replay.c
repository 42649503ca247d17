/* A kernel recorded in LLVM's format, with an offset section, an attached one and a reduction, runs
   again in another process and leaves the same bytes. With `llvm`, LLVM's own tool does the replaying.
   With `late`, the program turns recording on itself, after it has mapped a part of the data. With
   `moved`, the recorded addresses are taken, and the attached section must start at element 0. */
// needs: -23
// run: own
// says: __tgt_target_kernel_replay: __tgt_activate_record_replay has not set device 0 to replay
// says: replay matches
// run: late
// says: replay matches
// run: moved
// says: replay matches
// run: llvm
// says: Replay device memory verified
#include "check.h"
#include <glob.h>

int __tgt_activate_record_replay(int64_t, uint64_t, uint64_t, _Bool, _Bool, uint64_t *);
int __tgt_target_kernel_replay(void *, int64_t, void *, void *, int64_t, uint64_t *, int64_t *, int, int, int, uint64_t);
void __tgt_register_lib(void *);

static int late, moves;

static int record(void) {
  static int table[3000], values[5000], offsets[2] = {0, 1};
  struct { int scale, *table; } lookup = {3, table};
  int sum = 0, first = moves ? 0 : 2000;
  for (int i = 0; i < 1000; i++) table[first + i] = i;
#pragma omp target enter data map(to : offsets)
  if (late) MUST(__tgt_activate_record_replay(0, 0, 0, 1, 1, NULL) == 0);
#pragma omp target teams distribute parallel for num_teams(2) reduction(+ : sum) \
    map(to : lookup, lookup.table[first : 1000]) map(tofrom : values[4000 : 1000])
  for (int i = 0; i < 1000; i++) sum += values[4000 + i] = lookup.scale * lookup.table[first + i] * ONE + offsets[i % 2];
  return sum != 3 * 499500 + 500;
}

static char name[1000];

static char *slurp(const char *ending, size_t *len) {
  char path[1100], *bytes = calloc(1, 32 << 20);
  sprintf(path, "%s.%s", name, ending);
  FILE *file = fopen(path, "r");
  CHECK(file, "there is no %s", path);
  *len = fread(bytes, 1, 32 << 20, file);
  fclose(file);
  return bytes;
}

/* The number after a key, or the one at `index` of its array. */
static int64_t field(const char *json, const char *key, int index) {
  const char *at = strchr(strstr(json, key), ':') + 1;
  while (index--) at = strchr(at, ',') + 1;
  return strtoll(at + (*at == '['), NULL, 10);
}

static void replay(void) {
  size_t len, image_len, memory_len, first_len, second_len;
  char *json = slurp("json", &len), *image = slurp("image", &image_len), *memory = slurp("memory", &memory_len);
  static struct { void *address; char *name; uint64_t size, flags; } entry = {name, name};
  static void *device_image[4], *descriptor[] = {(void *)1, device_image, &entry, &entry + 1};
  device_image[0] = image, device_image[1] = image + image_len;
  __tgt_register_lib(descriptor);

  uint64_t start = field(json, "BumpAllocVAStart", 0), moved, pointers[16];
  int64_t offsets[16], count = field(json, "NumArgs", 0);
  MUST(__tgt_target_kernel_replay(NULL, 0, name, memory, memory_len, NULL, NULL, 0, 1, 1, 0) != 0);
  MUST(__tgt_activate_record_replay(0, memory_len, start, 0, 1, &moved) == 0 && moved == 0);
  if (moves) MUST(__tgt_activate_record_replay(0, memory_len, start, 0, 1, &moved) == 0 && moved != 0);
  for (int i = 0; i < count; i++) {
    pointers[i] = field(json, "ArgPtrs", i), offsets[i] = field(json, "ArgOffsets", i);
    if (pointers[i] - start < memory_len) pointers[i] -= moved;
  }
  MUST(__tgt_target_kernel_replay(NULL, 0, name, memory, memory_len, pointers, offsets, count, field(json, "NumTeamsClause", 0),
                                  field(json, "ThreadLimitClause", 0), field(json, "LoopTripCount", 0)) == 0);
  char *first = slurp("original.output", &first_len), *second = slurp("replay.output", &second_len);
  MUST(first_len == memory_len && second_len == memory_len && memcmp(first, memory, memory_len));
  MUST(!memcmp(first, second, memory_len));
  printf("replay matches\n");
}

int main(int argc, char **argv) {
  int own = strcmp(argv[1], "llvm");
  late = !strcmp(argv[1], "late"), moves = !strcmp(argv[1], "moved");
  if (argc > 2) return record();
  if (!own && system("command -v llvm-omp-kernel-replay-22")) return 77;
  char folder[] = "/tmp/outboard-replay-XXXXXX", command[4096];
  MUST(mkdtemp(folder) && chdir(folder) == 0);
  snprintf(command, sizeof command, "LIBOMPTARGET_RECORD=%d LIBOMPTARGET_RR_SAVE_OUTPUT=1 '%s' %s record", !late, argv[0], argv[1]);
  glob_t found;
  MUST(system(command) == 0 && glob("*.json", 0, NULL, &found) == 0 && found.gl_pathc == 1);
  snprintf(name, strlen(found.gl_pathv[0]) - 4, "%s", found.gl_pathv[0]);
  if (own) replay();
  else MUST(system("llvm-omp-kernel-replay-22 --verify *.json") == 0);
  sprintf(command, "rm -r %s", folder);
  return system(command);
}
