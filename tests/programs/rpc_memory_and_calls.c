/* Many threads at once allocate, free and call the host, also from `nowait` regions and after a pause. */
#include "rpc_client.h"
enum { THREADS = 4, ROUNDS = 8 };

typedef struct { unsigned seed, len; u8 bytes[200]; } Message;

static u64 on_host(void *data) {
  Message *message = data;
  /* The runtime can be called from inside a call. */
  return holds(message->bytes, message->len, message->seed) && !PRESENT(data) ? message->seed + 1 : 0;
}

#pragma omp begin declare target
static int good_rounds(unsigned port, u64 function) {
  int good = 0;
  for (int round = 0; round < ROUNDS; round++) {
    unsigned seed = 100 * port + round, size = 1 + seed * 997 % 70000;
    u8 *memory = (u8 *)ask(port, RPC_MALLOC, size, 0, 0);
    fill(memory, size % 5000, seed);
    Message message = {seed, seed * 7 % 201};
    fill(message.bytes, message.len, seed);
    Port p = open_port(port, round % 2 ? LIBC(RPC_HOST_CALL) : OPENMP_HOST_CALL);
    send_bytes(&p, &message, 8 + message.len);
    send_words(&p, function, 0, 0);
    int called = receive(&p) == seed + 1;
    good += ONE && called && holds(memory, size % 5000, seed) && !ask(port, RPC_MALLOC, 1ull << 62, 0, 0);
    p = open_port(port, LIBC(RPC_FREE));
    send_words(&p, (u64)memory, 0, 0);
  }
  return good;
}
#pragma omp end declare target

int main(void) {
  need_devices();
  u64 function = (u64)on_host;
  int good[3][THREADS] = {0};
  for (int region = 0; region < 2; region++) {
    int *mine = good[region];
#pragma omp target teams distribute num_teams(2) map(from : mine[0 : THREADS]) nowait
    for (int t = 0; t < THREADS; t++) mine[t] = good_rounds(region * THREADS + t, function);
  }
#pragma omp taskwait
  MUST(omp_pause_resource(omp_pause_hard, 0) == 0);
#pragma omp target map(tofrom : good)
  for (int t = 0; t < THREADS; t++) good[2][t] = good_rounds(t, function);
  for (int i = 0; i < 3 * THREADS; i++) CHECK(good[i / THREADS][i % THREADS] == ROUNDS, "client %d had a bad round", i);
  return 0;
}
