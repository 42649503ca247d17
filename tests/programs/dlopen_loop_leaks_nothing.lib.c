#include "dlopen_idle_load.lib.c"
