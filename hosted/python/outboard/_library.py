"""Finds the process's one copy of liboutboard.so, and the functions in it."""

import ctypes
import os
import tempfile
import warnings
from ctypes import CFUNCTYPE, c_bool, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

_FOLDER = Path(__file__).resolve().parent
_LIBRARY = "liboutboard.so"


def _loaded(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
    except OSError:
        return None


def _mapped_files() -> list[Path]:
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    return [Path(line[line.index("/") :]) for line in lines if "/" in line]


def _take_names(library: Path) -> None:
    """Makes the loader know the library as libomptarget, as GCC's plugin and so on.

    Code that is loaded later and asks for one of them then gets this copy, whatever its own search
    path holds. The loader learns a name by finding a link to a file that it has loaded. names.so
    needs every name and looks beside itself first, and a wheel cannot hold links.
    """
    with tempfile.TemporaryDirectory() as folder:
        for name in (_FOLDER / "names.txt").read_text().split():
            Path(folder, name).symlink_to(library)
        Path(folder, "names.so").symlink_to(_FOLDER / "names.so")
        ctypes.CDLL(f"{folder}/names.so")


def _load() -> ctypes.CDLL:
    mapped = _mapped_files()
    others = [
        it for it in mapped if it.name.startswith(("libomptarget.so", "libgomp-plugin-nvptx"))
    ]
    ours = [it for it in mapped if it.name.removesuffix(" (deleted)") == _LIBRARY]
    if others and not ours:
        warnings.warn(
            f"{others[0]} is already loaded, so OpenMP code will not share Outboard's heap; "
            "import outboard first, or start Python with `outboard run`",
            RuntimeWarning,
        )
    path = ours[0] if ours else _FOLDER / _LIBRARY
    library = _loaded(str(path)) if ours else ctypes.CDLL(str(path))
    if library is None or not hasattr(library, "outboard_python_1"):
        raise ImportError(
            f"this process has loaded {path}, which is of another release than this package; "
            "install the same release of both"
        )
    _take_names(path)
    return library


_look_up = CFUNCTYPE(c_void_p, c_char_p)(("outboard_python_1", _load()))


def address_of(name: str) -> int:
    return int(_look_up(name.encode()))


# ctypes releases the interpreter's lock in these. They may wait for a GPU whose work needs it.
allocate = CFUNCTYPE(c_uint64, c_size_t, c_int, c_uint64)(address_of("allocate"))
free = CFUNCTYPE(None, c_uint64, c_int)(address_of("free"))
stats = CFUNCTYPE(c_bool, c_int, c_void_p)(address_of("stats"))
trim = CFUNCTYPE(c_bool)(address_of("trim"))
torch_prepare = CFUNCTYPE(None, c_void_p)(address_of("torch_prepare"))
_last_refusal = CFUNCTYPE(c_char_p, c_void_p)(address_of("last_refusal"))


def last_refusal() -> MemoryError | RuntimeError:
    """Why this thread's last call failed."""
    is_out_of_memory = c_bool()
    text = _last_refusal(ctypes.byref(is_out_of_memory)).decode(errors="replace")
    return MemoryError(text) if is_out_of_memory else RuntimeError(text)
