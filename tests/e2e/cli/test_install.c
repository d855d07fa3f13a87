/* An installation stands by itself, wherever it is put. */
#include "expect.h"

Test(install, the_demonstration_runs_from_a_prefix_with_a_space_in_it)
{
    struct launch user = {.unprivileged = true, .limit_s = 200};

    skip_beside_a_system_daemon();
    skip_unless_installed("ib_write_bw");
    unsetenv("LD_LIBRARY_PATH"); /* Meson points it at the build's own library */
    const char *prefix = scratch_path("my tools");
    const char *bin = shell(NULL,
                            "meson install --quiet --no-rebuild -C '%s' --destdir '%s' &&"
                            "find '%s' -name weftd -type f -printf %%h",
                            build_path("."), prefix, prefix);
    struct process *demo = run(user, "'%s/weft' demo", bin);

    expect_exit(demo, 0, "every byte came back the same");
    cr_expect(process_printed(demo, " 1048576    2000 ") && process_printed(demo, "t_typical"), "%s",
              demo->out);

    /* Neither a program nor the daemon maps anything of the checkout's. */
    struct process *maps = run_ok(user,
                                  "'%s/weft' run -- sh -c 'cat /proc/self/maps; "
                                  "readlink /proc/$(\"$0/weft\" status | sed -n \"s/^pid *//p\")/exe' '%s'",
                                  bin, bin);
    cr_expect(process_printed(maps, "/libweft.so") && process_printed(maps, text("%s/weftd\n", bin)));
    cr_expect_not(process_printed(maps, build_path("")), "%s", maps->out);
}

Test(install, the_package_has_every_part_and_runs_the_demonstration)
{
    static const char *const parts[] = {
        "usr/bin/weft-bench",
        "usr/include/weft.h",
        "usr/share/man/man1/weft.1.gz",
        "usr/share/man/man1/weft-bench.1.gz",
        "usr/share/man/man8/weftd.8.gz",
        "usr/share/bash-completion/completions/weft",
        "usr/lib/systemd/system/weftd.service",
        "usr/lib/sysusers.d/weft.conf",
    };
    struct launch user = {.unprivileged = true, .limit_s = 200};
    const char *package = getenv("WEFT_TEST_PACKAGE");

    if (!package)
        cr_skip_test("needs WEFT_TEST_PACKAGE to name a .deb, as ./dev test does");
    skip_beside_a_system_daemon();
    skip_unless_installed("ib_write_bw");
    unsetenv("LD_LIBRARY_PATH");
    const char *root = scratch_path("root");
    shell(NULL, "dpkg-deb --extract '%s' '%s'", package, root);

    for (size_t i = 0; i < sizeof(parts) / sizeof(*parts); i++)
        cr_expect_eq(access(text("%s/%s", root, parts[i]), R_OK), 0, "it lacks %s", parts[i]);
    expect_exit(run(user, "'%s/usr/bin/weftd' --check --config '%s/etc/weft/weftd.conf'", root, root), 0,
                "group = weft");
    expect_exit(run(user, "'%s/usr/bin/weft' demo", root), 0, "every byte came back the same");
}
