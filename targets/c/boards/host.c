/* A hosted machine. */
#include "board.h"

#include <stdio.h>
#include <stdlib.h>

void say(const char *text) { fputs(text, stderr); }

void finish(int status) { exit(status); }
