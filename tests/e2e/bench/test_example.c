/* The example is built and run as its opening comment says. */
#include <harness/harness.h>

Test(example, the_key_value_store_answers_by_reads)
{
    struct daemon *weftd = daemon_start_loop("");
    const char *pairs = "colour=red empty= colour=blue";
    /* The file that is installed, pointed at this build. */
    const char *pkg_config =
        text("PKG_CONFIG_PATH=%s pkg-config --define-variable=includedir=%s --define-variable=libdir=%s",
             build_path("meson-private"), source_path("lib/client/memory/include"), build_path("lib/client"));

    shell(NULL, "cc -o kv %s $(%s --cflags --libs weft)", source_path("app/examples/kv.c"), pkg_config);
    /* Enough keys that some collide. */
    for (int i = 0; i < 900; i++)
        pairs = text("%s k%d=v%d", pairs, i, i);
    struct process *server = spawn(ON(weftd), "./kv serve 7471 %s", pairs);
    daemon_await_listener(weftd, server);

    cr_assert_str_eq(run_ok(ON(weftd), "./kv get 127.0.0.1 7471 colour")->out, "blue\n");
    cr_assert_str_eq(run_ok(ON(weftd), "./kv get 127.0.0.1 7471 empty")->out, "\n");
    for (int i = 890; i < 900; i++)
        cr_assert_str_eq(run_ok(ON(weftd), "./kv get 127.0.0.1 7471 k%d", i)->out, text("v%d\n", i));
    struct process *missing = run(ON(weftd), "./kv get 127.0.0.1 7471 size");
    cr_assert(missing->status == 1 && process_printed(missing, "no such key"), "%s", process_report(missing));
    cr_assert_eq(run(ON(weftd), "./kv serve 7472 novalue")->status, 2);
    daemon_stop(weftd);
}
