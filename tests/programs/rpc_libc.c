/* Kernels print, use files and end the program through the RPC server. */
// run: print
// says: (?m)^aligned -7 2\.50 \[  one\] two \(null\)$
// says: (?m)^packed 9 0\.5$
// says: (?m)^a line$
// run: files
// run: exit
// says: before the exit
// says: status 3
// never: after the exit
// run: abort
// fails
// says: a call from a kernel on device 0: it called abort
// run: unknown
// fails
// says: RPC opcode 0x(78|63)000777 is not one that Outboard serves
// run: bad-free
// fails
// says: it freed 0x40, which is not the start of a live allocation
#include "rpc_client.h"
#include <sys/wait.h>

#pragma omp begin declare target
static int print(int call, u64 file, const char *format, const void *arguments, u64 expected_bytes) {
  Port p = open_port(0, LIBC(call));
  if (call == RPC_FPRINTF) send_words(&p, file, 0, 0);
  send_string(&p, format);
  u64 bytes = receive(&p);
  send_bytes(&p, arguments, bytes);
  for (;;) {
    int written = receive(&p);
    const char *wanted = (const char *)p.packet[1];
    if (!wanted) return bytes == expected_bytes ? written : -2;
    send_string(&p, wanted);
  }
}
static u64 with_strings(int call, const char *first, const char *second) {
  Port p = open_port(0, LIBC(call));
  send_string(&p, first);
  if (second) send_string(&p, second);
  if (call == RPC_OPEN) send_words(&p, 'w' | '+' << 8, 0, 0);
  return receive(&p);
}
static u64 write_bytes(int call, u64 file, const void *bytes, u64 len) {
  Port p = open_port(0, LIBC(call));
  if (call == RPC_WRITE) send_words(&p, file, 0, 0);
  send_bytes(&p, bytes, len);
  return receive(&p);
}
static u64 read_bytes(int call, u64 file, void *bytes, u64 room) {
  Port p = open_port(0, LIBC(call));
  send_words(&p, room, file, 0);
  u64 len = receive_bytes(&p, bytes);
  return call == RPC_READ && receive(&p) != len ? -1 : len;
}
#define STEP(cond) if (!(cond)) return __LINE__

static int printing(void) {
  struct { int i; double d; int width; const char *one, *two, *none; } aligned = {-7, 2.5, 5, "one", "two", 0};
  struct __attribute__((packed)) { int i; double d; } packed = {9, 0.5};
  STEP(print(RPC_PRINTF, 0, "aligned %d %.2f [%*s] %s %s\n", &aligned, sizeof aligned) == 35);
  STEP(print(RPC_PRINTF_PACKED, 0, "packed %d %g\n", &packed, 12) == 13);
  STEP(write_bytes(RPC_PUTS, 0, "a line", 6) == 7);
  return 0;
}

static int files(const char *path, const char *other) {
  u8 data[300];
  int number = 42;
  u64 file = with_strings(RPC_OPEN, path, 0);
  STEP(file);
  STEP(print(RPC_FPRINTF, file, "%d\n", &number, 4) == 3);
  fill(data, 300, 1);
  STEP(write_bytes(RPC_WRITE, file, data, 300) == 300);
  STEP(ask(0, RPC_FLUSH, file, 0, 0) == 0 && ask(0, RPC_TELL, file, 0, 0) == 303);
  STEP(ask(0, RPC_SEEK, file, 1, SEEK_SET) == 0 && ask(0, RPC_UNGET, '7', file, 0) == '7');
  STEP(read_bytes(RPC_GETS, file, data, 100) == 4 && data[0] == '7' && data[1] == '2' && !data[3]);
  STEP(read_bytes(RPC_READ, file, data, 1000) == 300 && holds(data, 300, 1));
  STEP(read_bytes(RPC_GETS, file, data, 100) == 0);
  STEP(ask(0, RPC_EOF, file, 0, 0) && !ask(0, RPC_ERROR, file, 0, 0));
  ask(0, RPC_CLEAR, file, 0, 0);
  STEP(!ask(0, RPC_EOF, file, 0, 0) && ask(0, RPC_CLOSE, file, 0, 0) == 0);
  STEP(with_strings(RPC_RENAME, path, other) == 0 && (int)with_strings(RPC_REMOVE, path, 0) == -1);
  STEP(with_strings(RPC_REMOVE, other, 0) == 0 && with_strings(RPC_SYSTEM, "exit 5", 0) == 5 << 8);
  return 0;
}
#pragma omp end declare target

int main(int argc, char **argv) {
  char what = argv[argc - 1][0], path[64], other[64];
  int status, line = -1;
  if (what == 'e' && fork()) {
    MUST(wait(&status) > 0 && WIFEXITED(status));
    printf("status %d\n", WEXITSTATUS(status));
    return 0;
  }
  need_devices();
  sprintf(path, "/tmp/outboard-rpc-%d.a", getpid()), sprintf(other, "/tmp/outboard-rpc-%d.b", getpid());
  printf("before the exit\n");
#pragma omp target map(from : line) map(to : path, other)
  if (what == 'p') {
    line = printing();
  } else if (what == 'f') {
    line = files(path, other);
  } else {
    Port p = open_port(0, what == 'u' ? (Opcode)0x78000777 : LIBC(what == 'e' ? RPC_EXIT : what == 'a' ? RPC_ABORT : RPC_FREE));
    send_words(&p, 64, 0, 0);
    receive(&p);
    send_words(&p, 3, 0, 0);
    await_turn(&p);
    line = 0;
  }
  printf("after the exit\n");
  CHECK(line == 0, "the step on line %d went wrong", line);
  return 0;
}
