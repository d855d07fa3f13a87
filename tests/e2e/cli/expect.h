/* What the tests of the commands share. */
#pragma once

#include <string.h>
#include <unistd.h>

#include <harness/harness.h>

static inline void expect_exit(struct process *process, int status, const char *wanted)
{
    must(process_wait(process) == status && process_printed(process, wanted), "wanted %d and '%s' from %s",
         status, wanted, process_report(process));
}

/* Without WEFT_SOCKET a command would use the system's daemon, which is not the test's to use. */
static inline void skip_beside_a_system_daemon(void)
{
    if (access("/run/weft/weftd.sock", F_OK) == 0)
        cr_skip_test("needs a host with no system daemon");
}
