// Links only together with exporter.cl.

ulong triple(ulong x);

kernel void call_library(ulong x, global ulong *out) {
    *out = triple(x);
}
