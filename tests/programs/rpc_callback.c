/* A program answers an opcode of its own, and leaves the others to the runtime. */
// needs: 20+
// own
#include "rpc_client.h"
#include <dlfcn.h>
enum { OURS = 'u' << 24, HANDLED = 0, UNHANDLED = 0x1001 };

/* What LLVM 23's header makes of the port that a callback is given. */
typedef struct {
  struct {
    uint32_t ports;
    void *doorbell;
    _Atomic uint32_t *inbox, *outbox;
    Header *headers;
    u64 *packets;
  } *process;
  u64 active_lanes;
  uint32_t lanes, index, flag;
  _Bool has_received, holds_packets;
} ServerPort;

static _Atomic int offered;

static unsigned square(void *given, unsigned lanes) {
  ServerPort *port = given;
  Header *header = &port->process->headers[port->index];
  offered++;
  if (header->opcode != OURS) return UNHANDLED;
  MUST(port->holds_packets && port->process->inbox[port->index] != port->flag && lanes == port->lanes);
  u64 *packet = port->process->packets + 8 * (port->index * lanes + __builtin_ctzll(header->lanes));
  packet[0] *= packet[0];
  port->process->outbox[port->index] = port->flag ^= 1;
  port->holds_packets = 0;
  return HANDLED;
}

int main(void) {
  void (*add)(unsigned (*)(void *, unsigned)) = dlsym(RTLD_DEFAULT, "__tgt_register_rpc_callback");
  MUST(add);
  add(square), add(square);
  need_devices();
  u64 squares[5], too_much = 1;
#pragma omp target map(from : squares, too_much)
  {
    for (int i = 0; i < 5; i++) {
      Port p = open_port(3, OURS);
      send_words(&p, i + ONE, 0, 0);
      squares[i] = receive(&p);
    }
    too_much = ask(3, RPC_MALLOC, 1ull << 62, 0, 0);
  }
  for (int i = 0; i < 5; i++) MUST(squares[i] == (i + 1) * (i + 1));
  CHECK(!too_much && offered == 6, "the callback was offered %d calls", offered);
  return 0;
}
