/* rdma-core's own suite. A run that skips everything succeeds, so the tests that must pass are listed. */
#include <string.h>
#include <unistd.h>

#include "hosts.h"

#define SUITE "/usr/share/doc/rdma-core/tests"

/* Each test makes both of its ends in one process, so a second host would only change the daemon's port. */
TestOnBoth(pyverbs, the_listed_tests_pass)
{
    struct launch launch = {.daemon = hosts.server, .weft_run = true, .env = "PYTHONPATH=.", .limit_s = 1200};
    const char *list = source_path("tests/interop/ecosystem/pyverbs-must-pass");
    int64_t before = placed_bytes(hosts);

    if (access(SUITE, R_OK) != 0)
        cr_skip_test("python3-pyverbs is not installed, or its documentation was left out");
    harness_allow_s(1300);
    shell(NULL, "cd %s && cp -r " SUITE " . && gunzip tests/*.gz", scratch_path("."));
    struct process *suite = run_ok(launch, "/usr/bin/python3 tests/run_tests.py --dev weft0 -v %s",
                                   shell(NULL, "tr '\\n' ' ' < %s", list));
    must(process_printed(suite, text("Ran %s tests", shell(NULL, "printf %%s $(wc -l < %s)", list))) &&
             process_printed(suite, "\nOK\n"),
         "%s", process_report(suite));
    expect_placed(hosts, before, 1);
}
