/* flang compiles a region for the CPU device as it does for a GPU, with calls that only a GPU's device
   runtime has. So no release links for that device, under any offload runtime. These stand in for the
   calls around a region that has one thread, so that the host's side of such a program can be tested. */

/* -1 tells the caller that it is the thread which runs the region. */
int __kmpc_target_init(void *kernel_environment, void *launch_environment) { return -1; }
void __kmpc_target_deinit(void) {}

/* flang 18 links its `main`, which calls this, into the device's image too. */
void _QQmain(void) { __builtin_trap(); }
