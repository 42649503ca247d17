/* A pretend accelerator and its driver. A timer's interrupt plays the hardware. */
#include "outboard_firmware.h"

/* A program for it. Its kernel `add` takes the addresses of two arrays of words and their length,
 * and adds the second array to the first. */
extern const char accelerator_image[4];

/* Starts the hardware, and returns a table with everything but the lock and the yield. */
OutboardDriver accelerator_driver(void);
