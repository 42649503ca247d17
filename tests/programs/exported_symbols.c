/* Every symbol that libomptarget 19 or 22 exports is ours, at the version that programs ask for. */
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>

static const char *const names[] = {
    "__kmpc_push_target_tripcount", "__kmpc_push_target_tripcount_mapper", "__llvmPopCallConfiguration",
    "__llvmPushCallConfiguration", "__tgt_activate_record_replay", "__tgt_init_all_rtls", "__tgt_interop_destroy",
    "__tgt_interop_get", "__tgt_interop_init", "__tgt_interop_release", "__tgt_interop_use", "__tgt_interop_use60",
    "__tgt_mapper_num_components", "__tgt_print_device_info", "__tgt_push_mapper_component", "__tgt_register_lib",
    "__tgt_register_requires", "__tgt_rtl_deinit", "__tgt_rtl_init", "__tgt_set_info_flag", "__tgt_target",
    "__tgt_target_data_begin", "__tgt_target_data_begin_mapper", "__tgt_target_data_begin_nowait",
    "__tgt_target_data_begin_nowait_mapper", "__tgt_target_data_end", "__tgt_target_data_end_mapper",
    "__tgt_target_data_end_nowait", "__tgt_target_data_end_nowait_mapper", "__tgt_target_data_update",
    "__tgt_target_data_update_mapper", "__tgt_target_data_update_nowait", "__tgt_target_data_update_nowait_mapper",
    "__tgt_target_kernel", "__tgt_target_kernel_nowait", "__tgt_target_kernel_replay", "__tgt_target_mapper",
    "__tgt_target_nowait", "__tgt_target_nowait_mapper", "__tgt_target_nowait_query", "__tgt_target_sync",
    "__tgt_target_teams", "__tgt_target_teams_mapper", "__tgt_target_teams_nowait",
    "__tgt_target_teams_nowait_mapper", "__tgt_unregister_lib", "llvmLaunchKernel", "llvm_omp_target_alloc_device",
    "llvm_omp_target_alloc_host", "llvm_omp_target_alloc_shared", "llvm_omp_target_dynamic_shared_alloc",
    "llvm_omp_target_free_device", "llvm_omp_target_free_host", "llvm_omp_target_free_shared",
    "llvm_omp_target_lock_mem", "llvm_omp_target_unlock_mem", "omp_get_device_from_uid", "omp_get_device_num",
    "omp_get_initial_device", "omp_get_interop_int", "omp_get_interop_name", "omp_get_interop_ptr",
    "omp_get_interop_str", "omp_get_interop_type_desc", "omp_get_mapped_ptr", "omp_get_num_devices",
    "omp_get_uid_from_device", "omp_target_alloc", "omp_target_associate_ptr", "omp_target_disassociate_ptr",
    "omp_target_free", "omp_target_is_accessible", "omp_target_is_present", "omp_target_memcpy",
    "omp_target_memcpy_async", "omp_target_memcpy_rect", "omp_target_memcpy_rect_async", "omp_target_memset",
    "omp_target_memset_async", "ompt_libomptarget_connect", "ompx_dump_mapping_tables",
    "ompx_interop_add_completion_callback",
};

int main(void) {
  need_devices();
  void *ours = dlopen("liboutboard.so", RTLD_LAZY | RTLD_NOLOAD);
  MUST(ours);
  for (size_t i = 0; i < COUNT(names); i++) {
    void *symbol = dlvsym(ours, names[i], "VERS1.0");
    CHECK(symbol, "%s is not exported at VERS1.0", names[i]);
    /* For a routine that libgomp has too, the default symbol is the one that chooses between the two. */
    void *chooser = dlvsym(ours, names[i], "OUTBOARD_1");
    CHECK(dlsym(ours, names[i]) == (chooser ? chooser : symbol), "%s has no default version", names[i]);
    CHECK(!dlvsym(ours, names[i], "VERS0.0"), "%s has no version", names[i]);
  }
  return 0;
}
