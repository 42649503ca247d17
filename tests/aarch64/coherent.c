/* Copies pageable memory to the mock GPU and back, and says how much of it was staged. */
#include "../programs/ol.h"

extern size_t mock_pinned_bytes;

static bool note(ol_device_handle_t found, void *unused) {
  ol_device_type_t type = INFO(Device, ol_device_type_t, found, OL_DEVICE_INFO_TYPE);
  if (type == OL_DEVICE_TYPE_HOST) host = found;
  if (type == OL_DEVICE_TYPE_GPU && !device) device = found;
  return true;
}

int main(void) {
  watchdog();
  OK(olInit());
  OK(olIterateDevices(note, NULL));
  MUST(host && device);
  const size_t sizes[] = {131073, 1 << 20, 9000001};
  size_t downloaded = 0;
  for (size_t k = 0; k < COUNT(sizes); k++) {
    void *there = allocate(device, OL_ALLOC_TYPE_DEVICE, sizes[k]);
    fill_there(device, there, sizes[k], k);
    /* The mock's device memory is the host's. */
    MUST(holds(there, sizes[k], k) && holds_there(device, there, sizes[k], k));
    OK(olMemFree(there));
    downloaded += sizes[k];
  }
  /* Uploads go straight to the driver until the copy threads have started. */
  printf("%s staged\n", !mock_pinned_bytes ? "none" : mock_pinned_bytes >= downloaded ? "half or more" : "some");
  return 0;
}
