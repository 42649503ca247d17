/* The image for ol.c and capi.c. A kernel for the CPU device gets a pointer to its packed arguments. */
long total = 1;

static void add(int factor, long **cell, long *variable) { total += **cell *= factor, *variable += 1000; }

#ifdef __NVPTX__
__attribute__((nvptx_kernel)) void scale(int factor, long **cell, long *variable) { add(factor, cell, variable); }
#else
typedef struct { int factor; long **cell, *variable; } Arguments;
void scale(const Arguments *given) { add(given->factor, given->cell, given->variable); }
#endif
