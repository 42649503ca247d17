/* The settings choose where LLVM's recordings go and of which device, and how short a slice the trace
   keeps. Those that mean nothing here say so. */
// run:
// own
// unchecked
// run: LIBOMPTARGET_DEBUG=1 LIBOMPTARGET_PLUGIN=cuda child
// own
// says: LIBOMPTARGET_DEBUG is ignored: it is for a debug build
// says: "LIBOMPTARGET_PLUGIN" is ignored: there is no such setting
#include "check.h"

static const char *self;

static void expect(const char *settings, const char *outcome) {
  char command[4096];
  snprintf(command, sizeof command, "%s '%s' child && %s", settings, self, outcome);
  CHECK(system(command) == 0, "%s", command);
}

int main(int argc, char **argv) {
  if (argc > 1) {
    int ran = 0;
#pragma omp target device(0) map(from : ran)
    ran = ONE;
    return !ran;
  }
  char folder[] = "/tmp/outboard-settings-XXXXXX", command[100];
  self = argv[0];
  MUST(mkdtemp(folder) && chdir(folder) == 0);
#define RECORD "LIBOMPTARGET_RECORD=1 LIBOMPTARGET_RECORD_DIR=a/b LIBOMPTARGET_RECORD_OUTPUT=1 LIBOMPTARGET_RECORD_DEVICE="
  expect(RECORD "1", "test -z \"$(ls)\"");
  expect(RECORD "0", "test $(ls) = a && ls a/b/*.json a/b/*.original.output");
#define TRACE "LIBOMPTARGET_PROFILE=trace.json LIBOMPTARGET_PROFILE_GRANULARITY="
  expect(TRACE "1", "grep -q '\"dur\"' trace.json");
  expect(TRACE "100s", "grep -q traceEvents trace.json && ! grep -q '\"dur\"' trace.json");
  sprintf(command, "rm -r %s", folder);
  return system(command);
}
