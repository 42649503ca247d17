/* What a test program needs of the machine that it runs on. */
#ifndef BOARD_H
#define BOARD_H

/* Prints on the host's terminal. */
void say(const char *text);

/* Ends the program. QEMU exits with 0 if `status` is 0, and else with 1. */
_Noreturn void finish(int status);

#define TEXT_OF(x) #x
#define LINE_OF(x) TEXT_OF(x)
#define CHECK(condition) \
    ((condition) ? (void)0 : (say(__FILE__ ":" LINE_OF(__LINE__) ": failed: " #condition "\n"), finish(1)))
#define OK(call) CHECK((call) == OUTBOARD_OK)

#endif
