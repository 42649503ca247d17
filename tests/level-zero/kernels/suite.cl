// The image that the shared driver suite asks for.

global uint suite_counters[4] = {1, 2, 3, 4};

kernel void suite_scale(global uint *out, uint factor, global const uint *in, ulong count) {
    for (ulong i = get_global_id(0); i < count; i += get_global_size(0))
        out[i] = in[i] * factor + (uint)i;
}

kernel void suite_bump(void) {
    for (int i = 0; i < 4; i++)
        suite_counters[i] += 1;
}

kernel void suite_shape(global uint *out) {
    for (int i = 0; i < 3; i++) {
        out[i] = get_num_groups(i);
        out[3 + i] = get_local_size(i);
    }
}
