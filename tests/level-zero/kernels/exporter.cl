global ulong library_offset = 100;

ulong triple(ulong x) {
    return 3 * x + library_offset;
}
