/* weft run, and the daemon that it starts. */
#include <signal.h>
#include <stdlib.h>

#include "expect.h"

#define OWN_DAEMON ((struct launch){.weft_run = true, .unprivileged = true})

static pid_t daemon_pid_in(const char *status)
{
    return (pid_t)json_number_at(json_loads(status, 0, NULL), "pid");
}

Test(run, the_program_has_the_same_pid_and_its_own_status)
{
    struct daemon *weftd = daemon_start_loop("");
    struct process *program = run(ON(weftd), "sh -c 'echo $$; exit 42'");

    expect_exit(program, 42, text("%d\n", program->pid));
    expect_exit(run(BESIDE(weftd), "weft run echo --help --version"), 0, "--help --version");
    expect_exit(run(ON(weftd), "no-such-program"), 127, "cannot run no-such-program");
    expect_exit(run(ON(weftd), "/dev/null"), 126, "Permission denied");
    expect_exit(run(BESIDE(weftd), "weft run --"), 2, "no program");
}

Test(run, the_environment_is_added_to_once)
{
    struct launch launch = ON(daemon_start_loop(""));

    launch.env = "LD_PRELOAD=libm.so.6 OMPI_MCA_pml=ob1";
    expect_exit(run(launch, "weft run -- printenv LD_PRELOAD OMPI_MCA_pml OMPI_MCA_mtl"), 0,
                text("libm.so.6:%s\nob1\nofi\n", realpath(build_path("lib/client/libweft.so"), NULL)));
}

Test(run, with_a_named_socket_it_starts_nothing)
{
    struct launch launch = {.weft_run = true, .env = "WEFT_SOCKET=none.sock"};

    expect_exit(run(launch, "true"), 125, "weftd --socket none.sock");
}

Test(run, racing_commands_share_one_daemon)
{
    struct process *racers[8];

    skip_beside_a_system_daemon();
    expect_exit(run((struct launch){.unprivileged = true}, "weft status"), 1, "no daemon");
    for (size_t i = 0; i < 8; i++)
        racers[i] = spawn(OWN_DAEMON, "weft status --json");
    for (size_t i = 0; i < 8; i++) {
        process_wait_ok(racers[i]);
        cr_expect_str_empty(racers[i]->err);
        cr_expect_eq(daemon_pid_in(racers[i]->out), daemon_pid_in(racers[0]->out));
    }
}

Test(run, the_daemon_takes_nothing_from_the_command_that_started_it)
{
    skip_beside_a_system_daemon();
    /* cat ends only when nobody holds the pipe. */
    pid_t pid = daemon_pid_in(
        run_ok(PLAIN, "sh -c 'LD_PRELOAD=libm.so.6 weft run -- weft status --json 2>&1 7>&1 | cat'")->out);

    cr_expect_eq(getsid(pid), pid);
    expect_exit(run(PLAIN, "grep -c LD_PRELOAD /proc/%d/environ", pid), 1, "0");
    expect_exit(run(PLAIN, "sh -c 'readlink /proc/%d/cwd; cat $XDG_RUNTIME_DIR/weft-*/*.log'", pid), 0,
                "/\nweftd: ");

    kill(pid, SIGKILL);
    cr_expect_neq(daemon_pid_in(run_ok(PLAIN, "weft run -- weft status --json")->out), pid);
}

Test(run, a_directory_that_others_may_write_is_refused)
{
    skip_beside_a_system_daemon();
    run_ok(PLAIN, "sh -c 'mkdir -m 777 $XDG_RUNTIME_DIR/weft-%d'", geteuid());
    expect_exit(run(PLAIN, "weft run -- true"), 125, "not a directory of yours alone");
}

Test(run, a_daemon_that_cannot_start_has_its_log_shown)
{
    skip_beside_a_system_daemon();
    expect_exit(run(PLAIN, "sh -c 'ulimit -v 60000; weft run -- true'"), 125, "did not start; its log is");
}
