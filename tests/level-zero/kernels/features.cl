// Kernels for what the shared suite leaves out.

kernel void nothing(void) {}

struct Mixed {
    char small;
    double wide;
    short three[3];
};

kernel void unpack(uchar first, struct Mixed mixed, ushort third, float4 vector, global long *out) {
    out[0] = first;
    out[1] = mixed.small;
    out[2] = (long)mixed.wide;
    out[3] = mixed.three[2];
    out[4] = third;
    out[5] = (long)vector.w;
}

kernel void narrow(uchar a, ushort b, uint c, ulong d, global ulong *out) {
    out[0] = a;
    out[1] = b;
    out[2] = c;
    out[3] = d;
}

kernel void sum_blocks(global const ulong *in, local ulong *scratch, global ulong *out) {
    size_t me = get_local_id(0);
    scratch[me] = in[get_global_id(0)];
    for (size_t reach = get_local_size(0) / 2; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (me < reach)
            scratch[me] += scratch[me + reach];
    }
    if (me == 0)
        out[get_group_id(0)] = scratch[0];
}

// Transposes a square matrix, tile by tile.
__attribute__((reqd_work_group_size(4, 4, 1))) kernel void transpose(global const ulong *in,
                                                                     global ulong *out) {
    local ulong tile[16];
    size_t x = get_local_id(0), y = get_local_id(1), side = get_global_size(0);
    tile[4 * y + x] = in[get_global_id(1) * side + get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[(4 * get_group_id(0) + y) * side + 4 * get_group_id(1) + x] = tile[4 * x + y];
}

// Reaches memory that no argument names.
kernel void chase(global const ulong *address, global ulong *out) {
    *out = *(global const ulong *)*address;
}
