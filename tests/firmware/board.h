/* What firmware.c and an emulated board need of each other. */
#pragma once

long semihost(long operation, const void* argument);
void counter_start(void);
unsigned long long counter_instructions(void); /* Since counter_start. */
void known_loop(unsigned turns);               /* Two instructions a turn. */

void start(void);
void finish(const char* error); /* Null for success. */
