/* What the harness needs on a hosted machine. */
#include <stdio.h>

void say(const char *text) { fputs(text, stderr); }
