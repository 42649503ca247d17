#!/usr/bin/env python3
"""Replaces a link to glibc's loader by a copy whose data ends at a multiple of 64 KiB.

The loader allocates from the rest of its last page. qemu-user maps only 4 KiB of that page, whatever
page size it reports.
"""

import struct
import sys
from pathlib import Path

PAGE = 64 << 10
PT_LOAD = 1

path = Path(sys.argv[1])
image = bytearray(path.read_bytes())
first, size, count = struct.unpack_from("<Q14xHH", image, 32)
headers = range(first, first + size * count, size)
last = max(at for at in headers if struct.unpack_from("<I", image, at)[0] == PT_LOAD)
address, length = struct.unpack_from("<Q16xQ", image, last + 16)
struct.pack_into("<Q", image, last + 40, length + -(address + length) % PAGE)
path.unlink()
path.write_bytes(image)
path.chmod(0o755)
