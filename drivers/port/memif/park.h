/* Holds DPDK's interrupt thread still, so that no driver's handler runs. For the control thread. */
#pragma once

#include <stdbool.h>

/* Returns once the thread is held. False if there is no memory to ask it with. */
bool park_interrupt_thread(void);
void unpark_interrupt_thread(void);
