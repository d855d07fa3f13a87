/* Two devices on a perfect simulated path, with a program on each. */
#pragma once

#include <criterion/criterion.h>
#include <errno.h>

#include <world/endpoint.h>

#define OTHER_USER 4242

extern struct world *world;
extern struct node *nodes[2];
extern struct endpoint near, far;

/* Criterion only warns of a crash in a .fini, so the checks that end each test run as part of it. */
#define STORY(suite, name, before, after)                                                                    \
    static void suite##_##name(void);                                                                        \
    Test(suite, name)                                                                                        \
    {                                                                                                        \
        before;                                                                                              \
        suite##_##name();                                                                                    \
        after;                                                                                               \
    }                                                                                                        \
    static void suite##_##name(void)

/* The programs are left unconnected. */
void set_up_with(const struct node_params *node_params, struct endpoint_params params);
/* These return with the programs connected, and both cores asleep. */
void set_up_connected(struct endpoint_params params);
void set_up(void);
/* Fails if the devices keep anything once the programs have gone. */
void tear_down(void);

/* Long enough for all that needs no timeout. */
void settle(void);
void expect_completion(struct endpoint *endpoint, enum ibv_wc_status status);
/* Two more programs, of another user, can connect and move data. */
void expect_others_unharmed(void);
