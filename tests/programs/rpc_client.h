/* A client for the RPC protocol of the compiler's own release. Each thread uses one lane of a port of its own. */
#ifdef _OPENMP
#include "check.h"
#else
#include <stdint.h>
typedef unsigned char u8;
#endif
#ifndef __NVPTX__
#include <sched.h>
#endif
typedef uint64_t u64;
#if __clang_major__ >= 20
typedef uint32_t Opcode;
#define LIBC(n) ((uint32_t)'c' << 24 | (n))
#define OPENMP_HOST_CALL ((uint32_t)'o' << 24)
#else
typedef uint16_t Opcode;
#define LIBC(n) (n)
#define OPENMP_HOST_CALL RPC_HOST_CALL
#endif
enum { RPC_NOTHING, RPC_EXIT, RPC_STDOUT, RPC_STDERR, RPC_WRITE, RPC_PUTS, RPC_READ, RPC_GETS, RPC_OPEN, RPC_CLOSE,
       RPC_MALLOC, RPC_FREE, RPC_HOST_CALL, RPC_ABORT, RPC_EOF, RPC_ERROR, RPC_CLEAR, RPC_SEEK, RPC_TELL, RPC_FLUSH,
       RPC_UNGET, RPC_PRINTF, RPC_PRINTF_STDERR, RPC_FPRINTF, RPC_PRINTF_PACKED, RPC_REMOVE = 27, RPC_RENAME, RPC_SYSTEM };

#pragma omp begin declare target
#ifdef __NVPTX__
#define LANES 32
#define RELAX()
#define FENCE() __nvvm_membar_sys()
#else
#define LANES 1
#define RELAX() sched_yield()
#define FENCE() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#endif

typedef volatile struct { u64 lanes; Opcode opcode; } Header;
struct {
  uint32_t ports;
#if __clang_major__ >= 23
  volatile u64 *doorbell;
#endif
  volatile uint32_t *server_flags, *client_flags;
#if __clang_major__ == 18
  struct __attribute__((aligned(64))) { Header header; volatile u64 packets[8 * LANES]; } *records;
#define HEADER(port) CLIENT.records[port].header
#define PACKETS(port) CLIENT.records[port].packets
#else
  Header *headers;
  volatile u64 *packets;
#define HEADER(port) CLIENT.headers[port]
#define PACKETS(port) (CLIENT.packets + 8 * LANES * (port))
#endif
  uint32_t locks[__clang_major__ == 18 ? 16 : __clang_major__ < 23 ? 128 : 512];
#if __clang_major__ >= 20
#define CLIENT __llvm_rpc_client
} CLIENT;
#else
#define CLIENT client
} CLIENT;
__attribute__((used)) void *__llvm_libc_rpc_client = &CLIENT;
#endif

typedef struct { unsigned index; int has_read; volatile u64 *packet; } Port;

static inline void await_turn(Port *p) {
  while (CLIENT.server_flags[p->index] != CLIENT.client_flags[p->index]) RELAX();
  FENCE();
}
static inline void hand_over(Port *p) {
  FENCE();
  CLIENT.client_flags[p->index] ^= 1;
  p->has_read = 0;
}
static inline Port open_port(unsigned index, uint32_t opcode) {
  unsigned lane = (index + 5) % LANES;
  Port p = {index, 0, PACKETS(index) + 8 * lane};
#if __clang_major__ >= 23
  /* LLVM's client would ring it. */
  if (*CLIENT.doorbell) __builtin_trap();
#endif
  await_turn(&p);
  HEADER(index).lanes = 1ull << lane;
  HEADER(index).opcode = opcode;
  return p;
}
static inline void send_words(Port *p, u64 a, u64 b, u64 c) {
  await_turn(p);
  p->packet[0] = a, p->packet[1] = b, p->packet[2] = c;
  hand_over(p);
}
static inline u64 receive(Port *p) {
  if (p->has_read) hand_over(p);
  await_turn(p);
  p->has_read = 1;
  return p->packet[0];
}
static inline void send_bytes(Port *p, const void *from, u64 len) {
  await_turn(p);
  p->packet[0] = len;
  for (u64 i = 0; i < len; i++) {
    if ((i + 8) % 64 == 0) hand_over(p), await_turn(p);
    ((volatile u8 *)p->packet)[(i + 8) % 64] = ((const u8 *)from)[i];
  }
  hand_over(p);
}
static inline u64 receive_bytes(Port *p, void *to) {
  u64 len = receive(p);
  for (u64 i = 0; i < len; i++) {
    if ((i + 8) % 64 == 0) receive(p);
    ((u8 *)to)[i] = ((volatile u8 *)p->packet)[(i + 8) % 64];
  }
  return len;
}
static inline void send_string(Port *p, const char *text) {
  u64 len = 0;
  while (((const volatile char *)text)[len++]) {}
  send_bytes(p, text, len);
}
/* A call of one packet each way. */
static inline u64 ask(unsigned index, int call, u64 a, u64 b, u64 c) {
  Port p = open_port(index, LIBC(call));
  send_words(&p, a, b, c);
  return receive(&p);
}
#pragma omp end declare target
